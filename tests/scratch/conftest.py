import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from scratch_jobs import Place
from support import ROOT, WHYOOM

_AS_ANOTHER = ("overlay-as-another", "ptrace-as-another")
_OTHER = ["setpriv", "--reuid=54321", "--regid=54321"]


@pytest.fixture(scope="session")
def others_whyoom():
    """A Python and a copy of whyoom that another user can run."""
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("the other tests are a user's already")
    check = [*_OTHER, "--clear-groups", "env"], ["-c", "import sys; assert sys.version_info >= (3, 10)"]
    pythons = (sys.executable, "/usr/bin/python3")
    runs = (
        each for each in pythons if not subprocess.run([*check[0], each, *check[1]], capture_output=True).returncode
    )
    if (python := next(runs, None)) is None:
        pytest.skip("no Python that another user can run")
    with tempfile.TemporaryDirectory() as library:
        os.chmod(library, 0o755)
        shutil.copytree(ROOT / "src/whyoom", Path(library, "whyoom"))
        shutil.copytree(Path(psutil.__file__).parent, Path(library, "psutil"))
        yield python, library


@pytest.fixture(params=["overlay", "ptrace", *(pytest.param(name, marks=pytest.mark.slow) for name in _AS_ANOTHER)])
def place(request):
    guard, _, is_another = request.param.partition("-")
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)  # the home lies in a folder of root's, as homes do
        made = Place(Path(name, "home"), guard)
        if is_another:
            made.python, made.env["PYTHONPATH"] = request.getfixturevalue("others_whyoom")
            made.user = [*_OTHER, "--clear-groups", "env"]  # root's powers end at an exec
            made.command = [made.python, *WHYOOM[1:]]
        yield made
