"""A wrong call exits 2 with one line that says what to do, before any work."""

import os
import subprocess
import sys

import psutil
import pytest
from support import ROOT, simulate, whyoom, write

from whyoom.cli import main

CALLS = {
    "simulate missing.py": "There is no script 'missing.py'",
    "simulate": "Give a script",
    "simulate -m": "Give a script",
    "simulate -m no_such_module": "There is no module",
    "simulate -m json.no_such_module": "There is no module",
    "simulate -m folder": "no __main__.py",
    "simulate folder": "no __main__.py",
    "simulate python missing.py": "There is no script 'missing.py'",
    "simulate no-such-command": "no such command on PATH",
    "simulate -f -o train.py python train.py": "is the input",
    "simulate --gpu rtx3008 train.py": "Did you mean rtx30",
    "simulate --gpu voodoo train.py": "`whyoom gpus` lists",
    "simulate --memory lots train.py": "--memory: 'lots' is not a size. Write it like 10GiB",
    "simulate --memory 24 train.py": "24GiB",
    "simulate --memory 0 train.py": "more than 0",
    "simulate --budget=-1GiB train.py": "--budget",
    "simulate --gpu t4 --in-use 20GiB train.py": "Give a smaller size",
    "simulate --gpus 0 train.py": "--gpus",
    "simulate --gpus t4 train.py": "--help",
    "simulate --max-time nan train.py": "seconds",
    "simulate --colour train.py": "--colour",
    "simulate -o kept train.py": "-f to replace it",
    "simulate --json kept train.py": "-f to replace it",
    "simulate -f -o kept --gpu voodoo train.py": "Unknown card",
    "simulate -f -o kept --json nowhere/report.json train.py": "folder that does not exist",
    "simulate -f -o train.py train.py": "is the input",
    "simulate -o same --json ./same train.py": "also given to -o",
    "simulate -f --json folder train.py": "is a folder",
    "simulate -o - train.py": "ordinary file",
    f"simulate -o {'x' * 300} train.py": "cannot be written",
    "explain missing.whyoom": "missing.whyoom",
    "explain train.py": "not a whyoom capture",
    "explain -f --json kept kept": "is the input",
    "gpus --json kept": "-f to replace it",
    "simulat train.py": "Did you mean simulate?",
    "train.py": "whyoom simulate",
    "simulate \x1b[2J.py": r"\x1b[2J.py",
}


@pytest.mark.parametrize(("call", "advice"), CALLS.items(), ids=[call[:60] for call in CALLS])
def test_refused(tmp_path, monkeypatch, capfd, call, advice):
    write(tmp_path / "train.py", "print('ran')")
    write(tmp_path / "kept", "precious")
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(call.split()) == 2
    out, err = capfd.readouterr()
    assert out == ""
    assert advice in err
    assert err.count("\n") == 1
    assert sorted(os.listdir()) == ["folder", "kept", "train.py"]
    assert (tmp_path / "kept").read_text() == "precious"


def test_old_torch_is_refused_without_importing_it(tmp_path):
    write(tmp_path / "old/torch/__init__.py", "raise SystemExit('imported')")
    write(tmp_path / "old/torch/version.py", "__all__ = ['__version__']\n__version__ = '2.0.1+cu118'")
    run = simulate(tmp_path, "print('ran')", env={"PYTHONPATH": tmp_path / "old"})
    assert (run.status, run.stdout) == (2, "")
    [line] = run.stderr.splitlines()
    assert "2.0.1+cu118 is too old" in line
    assert "pip install 'torch>=2.1'" in line


def test_without_torch_only_simulate_is_refused(tmp_path):
    simulate(tmp_path, "pass", "-o", "run.whyoom")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (tmp_path / "psutil").symlink_to(os.path.dirname(psutil.__file__))
    bare = {"command": [tmp_path / "bare/bin/python", "-m", "whyoom"], "env": {"PYTHONPATH": ROOT / "src"}}
    run = whyoom("simulate", "train.py", cwd=tmp_path, **bare)
    assert run.status == 2
    [line] = run.stderr.splitlines()
    assert "torch is not installed" in line
    assert "pip install" in line
    assert whyoom("explain", "run.whyoom", cwd=tmp_path, **bare).status == 0
