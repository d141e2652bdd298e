"""From a JOB as the user gives it, to the command line that starts it.

A JOB is a Python script, `-m` and a module, a notebook, a shell script, or a program on PATH; then its arguments.
"""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from typing import Literal

from whyoom.core.changes import Change, flag_value, with_flags

Kind = Literal["python", "notebook", "shell", "program"]

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
_BINARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # Linux's, and macOS's two
_SHEBANG_BYTES = 256
_SHELL_SCRIPT_BYTES = 1 << 20
_HAS_TORCH = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"


def kind(argv: list[str]) -> Kind:
    name = argv[0]
    if name == "-m":
        return "python"
    if not os.path.exists(name) or (os.path.isdir(name) and not os.path.exists(os.path.join(name, "__main__.py"))):
        return "program" if "/" not in name and find_program(name) else "python"
    if name.endswith(".ipynb"):
        return "notebook"
    if name.endswith(".py") or not os.path.isfile(name):
        return "python"
    interpreter = _interpreter(name)
    if not interpreter:
        is_binary = _start(name).startswith(_BINARIES)
        return "program" if is_binary else "shell" if name.endswith(_SHELL_SUFFIXES) else "python"
    if not any(map(is_python, interpreter)):
        return "shell"
    # A console script belongs to the environment that it names.
    is_bound = is_python(interpreter[0]) and os.path.exists(interpreter[0]) and os.access(name, os.X_OK)
    return "program" if is_bound else "python"


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def is_python_job(argv: list[str]) -> bool:
    """Whether whyoom's own Python runs it."""
    return kind(argv) in ("python", "notebook")


def command_line(argv: list[str], changes: list[Change]) -> list[str]:
    if not _passes_arguments_on(argv):  # the Pythons that it starts apply these themselves
        changes = [change for change in changes if flag_value(argv, change.target) is not None]
    name, *arguments = with_flags(argv, changes)
    match kind(argv):
        case "python":
            return [sys.executable, name, *arguments]
        case "notebook":
            return [sys.executable, "-m", "whyoom.runtime.process.notebook", name, *arguments]
        case "shell":
            return [*(_interpreter(name) or ["bash" if find_program("bash") else "sh"]), name, *arguments]
        case "program":
            return [os.path.join(".", name) if os.path.isfile(name) else name, *arguments]


def own_files(argv: list[str]) -> list[str]:
    """The words that name the job's code."""
    return [*argv[:1], *(word for word in argv[1:] if word.endswith((".py", ".ipynb", *_SHELL_SUFFIXES)))]


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", os.defpath), _own_programs()]))


def search_path(argv: list[str]) -> str:
    """The job's PATH. Where whyoom's environment was not activated, and no other has torch, it is as though it were."""
    path, ours = os.environ.get("PATH", os.defpath), _own_programs()
    if kind(argv) == "python":
        return path
    python = shutil.which("python") or shutil.which("python3")
    if python and os.path.dirname(python) == ours:
        return path
    leads = importlib.util.find_spec("torch") is not None and not (python and _has_torch(python))
    return os.pathsep.join([ours, path] if leads else [path, ours])


def _own_programs() -> str:
    return sysconfig.get_path("scripts")


def _has_torch(python: str) -> bool:
    with contextlib.suppress(OSError):
        return not subprocess.run([python, "-c", _HAS_TORCH], stdin=subprocess.DEVNULL, capture_output=True).returncode
    return False


def _passes_arguments_on(argv: list[str]) -> bool:
    """A shell script may give its arguments a meaning of its own, by their position."""
    if os.path.basename(argv[0]) in _SHELLS:
        script = next((word for word in argv[1:] if os.path.isfile(word)), None)
    elif kind(argv) == "shell":
        script = argv[0]
    else:
        return kind(argv) != "notebook"
    return script is not None and bool(re.search(rb"\$\{?[@*]", _start(script, _SHELL_SCRIPT_BYTES)))


def _interpreter(script: str) -> list[str]:
    """The words of its `#!` line."""
    line = _start(script).partition(b"\n")[0]
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []


def _start(path: str, size: int = _SHEBANG_BYTES) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(size)
    return b""
