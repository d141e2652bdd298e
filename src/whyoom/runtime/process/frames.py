"""Tells the user's own code from libraries, in stacks and tracebacks."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterable
from types import FrameType, TracebackType
from typing import NamedTuple

USER, LIBRARY, PLUMBING = range(3)  # plumbing is torch, Python, IPython, whyoom and console scripts' stubs

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_PYTHON = os.path.dirname(os.__file__) + os.sep
_PACKAGE_FOLDERS = ("site-packages" + os.sep, "dist-packages" + os.sep)
_STUB = rb"\nfrom (\w+)[\w.]* import (\w+)\n(?:\s*(?:if|elif|sys\.argv)\b.*\n)*\s*sys\.exit\(\2[\w.]*\(\)\)\s*\Z"
_STUB_BYTES = 2048

generated_folders: list[str] = []  # where a compiler writes its code


def package_path(file: str) -> str | None:
    """`package/file.py` for a file of an installed package."""
    for folder in _PACKAGE_FOLDERS:
        if folder in file:
            return file.rpartition(folder)[2]
    return None


def _is_generated(file: str) -> bool:
    """Some libraries write code to a temporary file that is named after the module it serves."""
    package, _, rest = os.path.basename(file).removesuffix(".py").partition(".")
    return bool(rest) and package_path(getattr(sys.modules.get(package), "__file__", None) or "") is not None


def _only_starts(file: str) -> bool:
    """Whether it runs the user's code, as IPython does a notebook's, and has no other part in the job."""
    inside = package_path(file)
    return _stub_of(file) is not None if inside is None else inside.startswith("IPython" + os.sep)


def _stub_of(file: str) -> str | None:
    """The package that a console script runs. Its stub imports one function, and exits with what that returns."""
    if file.endswith(".py") or file.startswith("<") or not os.path.isfile(file):
        return None
    try:
        with open(file, "rb") as script:
            text = script.read(_STUB_BYTES)
    except OSError:
        return None
    stub = re.search(_STUB, text)
    return stub[1].decode() if stub else "" if b"EASY-INSTALL" in text else None


def _is_users_installed(file: str) -> bool:
    inside = package_path(file)
    return inside is not None and _is_users_package(file.removesuffix(inside), inside.partition(os.sep)[0])


@functools.cache
def _is_users_package(folder: str, name: str) -> bool:
    """The job is this package's console script, and it was installed from a folder, as by `pip install .`."""
    if name.removesuffix(".py") != _stub_of(getattr(sys.modules.get("__main__"), "__file__", None) or ""):
        return False
    from pathlib import Path

    for origin in Path(folder).glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError):
            listed = origin.with_name("RECORD").read_text().splitlines()
            if "dir_info" in origin.read_text() and any(line.startswith((f"{name}/", f"{name},")) for line in listed):
                return True
    return False


class _Owners(dict[str, int]):
    def __missing__(self, file: str) -> int:
        inside = package_path(file)
        torch_file = getattr(sys.modules.get("torch"), "__file__", None)
        is_torchs = torch_file and file.startswith(os.path.dirname(torch_file) + os.sep)
        if file.startswith((_OURS, *generated_folders)) or is_torchs or _only_starts(file):
            owner = PLUMBING
        elif _is_users_installed(file):
            owner = USER
        elif inside is not None or _is_generated(file):
            owner = LIBRARY
        elif file.startswith((_PYTHON, "<frozen", "<string>", "<eval_with_key>", "<@")):
            owner = PLUMBING
        else:
            owner = USER
        self[file] = owner
        return owner


owners = _Owners()


def innermost(frame: FrameType | None) -> tuple[FrameType | None, FrameType | None]:
    """The innermost frame of the user's code, and the innermost library frame below it."""
    library = None
    while frame is not None:
        owner = owners[frame.f_code.co_filename]
        if owner == USER:
            break
        if owner == LIBRARY and library is None:
            library = frame
        frame = frame.f_back
    return frame, library


class Line(NamedTuple):
    """As in a capture's `Site`."""

    file: str | None = None
    line: int | None = None
    function: str | None = None
    library: str | None = None

    @classmethod
    def of(cls, user: FrameType | None, library: FrameType | None) -> "Line":
        places = (each and (each.f_code.co_filename, each.f_lineno, each.f_code.co_name) for each in (user, library))
        return cls.at(*places)

    @classmethod
    def among(cls, stack: Iterable[tuple[str, int, str]]) -> "Line":
        """As `innermost` chooses, in a stack that was written down: file, line and function, innermost first."""
        library = None
        for place in stack:
            if owners[place[0]] == USER:
                return cls.at(place, library)
            if owners[place[0]] == LIBRARY:
                library = library or place
        return cls.at(None, library)

    @classmethod
    def at(cls, user: tuple[str, int, str] | None, library: tuple[str, int, str] | None) -> "Line":
        through = library and f"{package_path(library[0]) or os.path.basename(library[0])}:{library[1]}"
        place = user or library  # a job that is all library, as under -m, still needs a line
        return cls(*place, through) if place else cls()


def is_called_by(package: str) -> bool:
    """Whether the innermost frame that is not whyoom's belongs to a module whose name begins so."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(package)


def caller() -> str | None:
    """`file:line` of the user's code that is running now, or else of the library's."""
    user, library = innermost(sys._getframe())
    frame = user or library
    return frame and f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_where(traceback: TracebackType | None) -> str | None:
    """`file:line` of the user's innermost frame."""
    where = None
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        if owners[file] == USER:
            where = f"{file}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return where


def module_of(thing: object) -> str:
    """That of its type. Some extensions' types have none."""
    return str(getattr(type(thing), "__module__", ""))
