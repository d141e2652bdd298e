"""What must be in place before a job is worth starting. Nothing here imports the script or torch."""

import contextlib
import importlib.util
import os
import shlex
import sys
from importlib.machinery import ModuleSpec, PathFinder

from whyoom.core import notebooks
from whyoom.core.errors import WhyoomError
from whyoom.launch import commands, guard, programs

_GATEWAYS = ("ssh", "docker", "podman", "kubectl")


def require_posix() -> None:
    if os.name != "posix":
        raise WhyoomError(
            "Running a job needs Linux. Start WSL, which `wsl --install` sets up. Install whyoom and the job's "
            "packages there, and give the same command. `whyoom explain` works here."
        )


def require_target(argv: list[str]) -> None:
    """`argv` is a JOB."""
    if argv in ([], ["-m"]):
        raise WhyoomError("Nothing to run. Give a script, -m MODULE, a notebook or a command after whyoom's options.")
    kind = commands.kind(argv)
    if argv[0] == "-m":
        _require_module(argv[1])
    elif kind != "program":
        _require_script(argv[0])
    elif commands.is_python(argv[0]) and argv[1:] and not argv[1].startswith("-"):
        _require_script(argv[1])
    if kind == "notebook":
        _require_notebook(argv[0])
    elif kind != "python":
        program = commands.command_line(argv, [])[0]
        if not commands.find_program(program):
            raise WhyoomError(f"{program!r}, which starts this job, is missing or not executable. Check its path.")


def require_local(argv: list[str]) -> None:
    """A simulation reaches only the processes that descend from it."""
    guard.candidates()
    name = os.path.basename(argv[0])
    if commands.kind(argv) == "program" and name in programs.SUBMITTERS:
        raise WhyoomError(programs.refusal(name))
    if commands.kind(argv) == "program" and name in _GATEWAYS:
        raise WhyoomError(f"{name} would start the job for real, out of whyoom's reach. Run whyoom where the job runs.")


def _require_script(path: str) -> None:
    if not os.path.exists(path):
        if "/" not in path and "." not in path:
            raise WhyoomError(f"There is no script {path!r}, and no such command on PATH. For a module, use -m MODULE.")
        raise WhyoomError(f"There is no script {path!r}. Check the path, or use -m MODULE to run a module.")
    if os.path.isdir(path) and not os.path.exists(os.path.join(path, "__main__.py")):
        raise WhyoomError(f"{path!r} is a folder with no __main__.py. Give the script inside it.")
    if not os.access(path, os.R_OK):
        raise WhyoomError(f"The script {path!r} cannot be read. Check its permissions.")


def _require_notebook(path: str) -> None:
    try:
        cells = notebooks.cells(path)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise WhyoomError(f"{path!r} is not a notebook in Jupyter's format 4. Open it there, and save it.") from None
    if not cells:
        raise WhyoomError(f"The notebook {path!r} has no code. Save it first.")
    if importlib.util.find_spec("IPython") is None:
        raise WhyoomError(f"A notebook needs IPython: {shlex.quote(sys.executable)} -m pip install ipython")


def _require_module(name: str) -> None:
    top, *inner = name.split(".")
    spec = None
    if top:
        with contextlib.suppress(ValueError):
            spec = PathFinder.find_spec(top, [os.getcwd(), *sys.path])
            if spec is None or spec.origin is None:  # an editable install wins over a bare folder of the same name
                spec = importlib.util.find_spec(top) or spec
    for part in inner:
        spec = _find_inside(spec, part)
    if spec is None:
        raise WhyoomError(f"There is no module {name!r}. Check the name, or install it beside whyoom.")
    if spec.submodule_search_locations is not None and _find_inside(spec, "__main__") is None:
        raise WhyoomError(f"{name!r} is a package with no __main__.py. Give the module inside it.")


def _find_inside(package: ModuleSpec | None, name: str) -> ModuleSpec | None:
    if package is None or not name:
        return None
    return PathFinder.find_spec(name, list(package.submodule_search_locations or []))
