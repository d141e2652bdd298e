"""Beside a CPU build, the CUDA build is fetched. These are tiny wheels; scripts/other_torch 2.13.0 uses real ones."""

import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import whyoom, write

from whyoom.cli import main
from whyoom.core import builds
from whyoom.core.errors import WhyoomError
from whyoom.launch import driver, fetching

SCRIPT = "import torch, torchvision, helper\nprint('ran on', torch.__version__, torchvision.__version__, helper.whose)"


def package(name, version):
    files = {"__init__.py": "from . import version\nfrom .version import __version__"}
    return {
        f"{name}/{file}": text
        for file, text in (files | {"version.py": f"__version__ = '{version}'\ncuda = None"}).items()
    }


def wheel(folder, name, version, files, requires=""):
    info = f"{name}-{version}.dist-info"
    about = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = {f"{info}/RECORD": "".join(f"{file},,\n" for file in files | about)}
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in (files | about | record).items():
            archive.writestr(file, text)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A project whose Python has CPU builds, and an index that has both kinds."""
    own = package("torch", "2.1.0+cpu") | package("torchvision", "0.16.0+cpu") | {"helper.py": "whose = 'mine'"}
    for file, text in own.items():
        write(tmp_path / "site-packages" / file, text)
    write(tmp_path / "project/train.py", SCRIPT)
    (index := tmp_path / "index").mkdir()
    cuda = package("torch", "2.1.0+cu121") | {"torch/lib/libc10_cuda.so": ""}
    wheel(index, "torch", "2.1.0", cuda, "Requires-Dist: helper\n")
    wheel(index, "torch", "2.1.0+cpu", package("torch", "2.1.0+cpu"))
    wheel(index, "torchvision", "0.16.0", package("torchvision", "0.16.0+cu121"))
    wheel(index, "helper", "1", {"helper.py": "whose = 'theirs'"})
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": index, "XDG_CACHE_HOME": tmp_path / "cache"}
    for name, value in (settings | {"PYTHONPATH": tmp_path / "site-packages"}).items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


def simulate(folder, *job):
    return whyoom("simulate", "--gpu", "t4", *job, cwd=folder / "project")


@pytest.mark.slow
def test_runs_share_one_fetch_and_clear_what_a_killed_one_left(folder):
    cached = builds.Package("torch", "2.1.0", builds.ABI).folder(str(folder / "cache/whyoom/builds"))
    write(left := folder / cached.replace("site-packages", "partial/site-packages/torch/version.py"), "broken")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: simulate(folder, "train.py"), range(2)))
    assert all("ran on 2.1.0+cu121 0.16.0+cu121 mine" in run.stdout for run in runs), runs
    assert sum(run.stderr.count("CUDA build of torch 2.1.0") for run in runs) == 1 and not left.exists()
    plain = subprocess.run([sys.executable, folder / "project/train.py"], capture_output=True, text=True)
    assert plain.stdout == "ran on 2.1.0+cpu 0.16.0+cpu mine\n"


@pytest.mark.slow
def test_a_command_whose_python_has_no_pip_is_started_again(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    write(folder / "project/run.sh", f"{folder}/bare/bin/python train.py")
    write(folder / "project/uv.toml", f"no-index = true\nfind-links = ['{folder / 'index'}']")
    run = simulate(folder, "run.sh")
    assert run.stdout.count("ran on") == 1 and "ran on 2.1.0+cu121 0.16.0+cu121 mine" in run.stdout, run


@pytest.mark.parametrize("job", [["train.py"], [sys.executable, "train.py"]], ids=["script", "command"])
def test_with_no_index_it_says_what_to_install(folder, job):
    shutil.rmtree(folder / "index")
    run = simulate(folder, *job)
    assert (run.status, run.stdout) == (2, ""), run
    assert run.stderr.endswith("-m pip install torch===2.1.0 torchvision===0.16.0\n"), run
    assert [path.suffix for path in (folder / "cache/whyoom/builds").glob("*/*")] == []


def test_with_no_room_it_says_so_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 2**30))
    request = builds.Request("python", [builds.Package("torch", "2.13.0", builds.ABI)])
    with pytest.raises(WhyoomError, match=r"has 1.00 GiB free.*XDG_CACHE_HOME.*pip install torch===2.13.0"):
        fetching.fetch(request, str(tmp_path))


@pytest.mark.parametrize("command", ["simulate", "fit", "fix"])
def test_macos_is_told_of_a_container(folder, monkeypatch, capsys, command):
    monkeypatch.setattr(driver, "sys", SimpleNamespace(platform="darwin"))
    assert main([command, "--gpu", "t4", str(folder / "project/train.py")]) == 2
    assert "docker run" in capsys.readouterr().err
