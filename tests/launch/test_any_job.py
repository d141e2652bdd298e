"""However a job is started, it gets the answer that its script gets."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import nullgpu
import pytest
from support import EXACT, ROOT, reported, write

SETUP = """
    import torch
    net = torch.nn.Sequential(*[torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh()) for _ in range(12)])
    optimizer = torch.optim.SGD(net.cuda().parameters(), lr=0.1)
"""
LOOP = """
    for step in range(100_000):
        loss = net(torch.randn(60_000, 512, device="cuda")).sum()
        loss.backward()
        optimizer.step()
"""
STUB = f"""
    #!{sys.executable}
    import sys
    from tool import main
    if __name__ == '__main__':
        sys.argv[0] = sys.argv[0].removesuffix('.exe')
        sys.exit(main())
"""
SESSION = "import sys; session = sys.modules['whyoom.runtime.process.session']\n"
# Reports a block on the card without the cost of importing torch.
USES = f"""{SESSION}
from whyoom.core.capture.events import Alloc, Shape, Site
out = session.writer()
out.write(Site(out.now(), 0, "empty", "factory", "setup", *[None] * 7)), out.write(Shape(out.now(), 0, [1], "uint8"))
out.write(Alloc(out.now(), 0, 0, int(sys.argv[1]) << 20, 0, 0, 0))
"""


def notebook(path, *cells):
    listed = [{"cell_type": "code", "source": textwrap.dedent(cell).strip().splitlines(True)} for cell in cells]
    write(path, json.dumps({"nbformat": 4, "cells": [{"cell_type": "markdown", "source": "# Title"}, *listed]}))


def simulate(folder, *job, **how):
    return reported("simulate", "--memory", "1GiB", *EXACT, *job, cwd=folder, **how)


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "train.py", SETUP + LOOP[1:])
    write(tmp_path / "run.sh", "set -e\nexport PYTHONPATH=$PYTHONPATH:.\nmkdir -p out\npython train.py | tee out/log\n")
    write(tmp_path / "site-packages/tool.py", "def main():" + SETUP + LOOP[1:])
    write(tmp_path / "bin/tool", STUB).chmod(0o755)
    notebook(
        tmp_path / "train.ipynb",
        "%env A=1\n!echo from the shell" + textwrap.dedent(SETUP),
        "%%time" + textwrap.dedent(LOOP),
    )
    return tmp_path


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("job", "where"),
    [
        slow("train.py", "train.py:5"),
        slow("python train.py", "train.py:5"),
        ("run.sh", "train.py:5"),
        slow("bash run.sh", "train.py:5"),
        slow("torchrun --master-addr 127.0.0.1 --master-port 29613 train.py", "train.py:5"),
        slow("accelerate launch train.py", "train.py:5"),
        slow("tool", "tool.py:6"),
        ("train.ipynb", "train.ipynb:cell 3:3"),
    ],
)
def test_same_verdict_cause_and_line(project, job, where):
    for word, module in (("accelerate", "accelerate"), ("ipynb", "IPython")):
        if word in job:
            pytest.importorskip(module)
    env = {"PATH": f"{project / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": project / "site-packages"}
    run = simulate(project, *job.split(), env=env)
    assert run.status == 1, run
    finding = run.json["findings"][0]
    assert (finding["cause"], finding["where"]) == ("activations", where), run


def bare_python(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


def test_python_with_whyoom_installed_joins_whatever_its_path(tmp_path):
    python = bare_python(tmp_path / "venv")
    shutil.copy(ROOT / "src/whyoom.pth", next(tmp_path.glob("venv/lib/*/site-packages")))
    write(tmp_path / "child.py", SESSION + "print('joined')")
    write(tmp_path / "run.sh", f"export PYTHONPATH=.\n{python} child.py\n{python} -I child.py\n{python} -E child.py")
    assert simulate(tmp_path, "run.sh").stdout.count("joined\n") == 3


def test_python_that_cannot_join_rules_out_fits(tmp_path):
    write(tmp_path / "uses.py", USES)
    write(tmp_path / "unseen.py", "import torch")
    write(tmp_path / "run.sh", f"python uses.py 1\nenv -i {sys.executable} unseen.py")
    run = simulate(tmp_path, "run.sh")
    assert run.status == 3 and "unseen.py" in run.json["reason"], run


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("python -c 'import missing' || echo optional", 0),
        ("python crashes.py", 3),
        ("python refuses.py --flag", 3),
        ("python missing.py", 3),
        ("python slow.py &", 3),
        ("srun python uses.py 1", 3),
    ],
)
def test_failure_that_the_shell_passes_over_rules_out_fits(tmp_path, line, status):
    write(tmp_path / "uses.py", USES)
    write(tmp_path / "slow.py", "import time; time.sleep(60)")
    write(tmp_path / "crashes.py", "import missing")
    write(tmp_path / "refuses.py", "import argparse; argparse.ArgumentParser().parse_args()")
    write(tmp_path / "bin/srun", "#!/bin/sh\necho submitted").chmod(0o755)
    write(tmp_path / "run.sh", f"python uses.py 1\n{line}\necho done")
    run = simulate(tmp_path, "run.sh", env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"})
    assert run.status == status and "submitted" not in run.stdout, run


def test_commands_after_one_that_was_ended_early_are_run(tmp_path):
    write(tmp_path / "uses.py", USES)
    write(tmp_path / "endless.py", USES + "session.stop()\nimport time; time.sleep(600)")
    write(
        tmp_path / "launcher.py",
        "import subprocess, sys; subprocess.run([sys.executable, 'endless.py', '1'], check=True)",
    )
    write(tmp_path / "run.sh", "set -e\npython launcher.py\npython uses.py $1")
    fits, fails = (simulate(tmp_path, "run.sh", size) for size in ("2", "2000"))
    assert (fits.status, fits.stderr) == (0, ""), fits
    assert fails.status == 1, fails


@pytest.mark.parametrize("line", ["python train.py --size 1", "python train.py", 'python train.py "$@"'])
def test_flag_is_set_inside_a_shell_script(tmp_path, line):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--size")
        print("size", parser.parse_args().size)
    """
    write(tmp_path / "train.py", script)
    write(tmp_path / "run.sh", line)
    run = simulate(tmp_path, "--set", "arg:--size=7", "run.sh")
    assert "size 7\n" in run.stdout and run.status != 2, run


def test_notebook_runs_in_its_folder_and_a_crash_names_its_cell(tmp_path):
    pytest.importorskip("IPython")
    cells = (
        "%%writefile helper.py\nx = 41",
        "import helper, os\n%time y = helper.x + 1\nprint(y, os.listdir())",
        "z = 0\n1 / z",
        "pass",
    )
    notebook(tmp_path / "work/a.ipynb", *cells)
    run = simulate(tmp_path, "work/a.ipynb")
    assert "42 [" in run.stdout and "'a.ipynb'" in run.stdout, run
    assert run.status == 3 and "work/a.ipynb:cell 4:2" in run.json["reason"], run
    assert run.stderr.count('  File "') == 1 and "1 / z" in run.stderr, run


@pytest.mark.parametrize(("origin", "where"), [("dir_info", " at tool.py:2 "), ("archive_info", " with ")])
def test_console_script_is_the_users_code_if_installed_from_a_folder(project, origin, where):
    write(project / "site-packages/tool.py", "def main():\n    raise KeyError")
    write(project / "site-packages/tool-1.dist-info/RECORD", "tool.py,,")
    write(project / "site-packages/tool-1.dist-info/direct_url.json", json.dumps({origin: {}}))
    run = simulate(project, "bin/tool", env={"PYTHONPATH": project / "site-packages"})
    assert f"crashed{where}" in run.json["reason"], run


def test_a_script_needs_no_extension(tmp_path):
    write(tmp_path / "train", USES)
    run = reported("simulate", "--gpu", "t4", sys.executable, "train", 64, cwd=tmp_path)
    assert (run.json["verdict"], run.json["devices"][0]["peak_allocated"], run.stderr) == ("fits", 64 << 20, ""), run


@pytest.mark.slow
def test_shell_script_is_recorded(tmp_path):
    write(tmp_path / "train.py", "import torch; torch.empty(64 << 20, dtype=torch.uint8, device='cuda')")
    write(tmp_path / "run.sh", "python train.py")
    run = reported("record", "run.sh", cwd=tmp_path, env=nullgpu.environment())
    assert (run.status, run.json["devices"][0]["peak_allocated"]) == (0, 64 << 20), run
