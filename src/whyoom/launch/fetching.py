"""Fetches CUDA builds into whyoom's cache, with the user's own installer and its settings."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from whyoom.core import builds
from whyoom.core.builds import Package, Request
from whyoom.core.errors import WhyoomError
from whyoom.core.units import GIB, MIB, format_size

_ROOM_FOR_TORCH, _ROOM_FOR_OTHERS = 8 * GIB, 100 * MIB  # the wheels, and what they unpack to
# What a CUDA build needs beyond a CPU one. The rest, such as sympy, must stay the versions that the user has.
_OF_CUDA = re.compile(r"torch|nvidia|cuda|(pytorch.)?triton")
# A bare environment may still have Python's own copy of pip, as a wheel.
_FIND_PIP = """
import glob, importlib.util, os
if not importlib.util.find_spec("pip"):
    import ensurepip
    print(glob.glob(os.path.join(glob.escape(ensurepip.__path__[0]), "_bundled", "pip-*.whl"))[0] + "/pip")
"""
_ELSEWHERE = "XDG_CACHE_HOME would choose another place"
_STDERR = 2


def fetch(request: Request, cache: str) -> None:
    for package in request.packages:
        try:
            with _turn(cache, package) as lock:
                if not os.path.isdir(package.folder(cache)):
                    _fetch(package, request, cache, lock)
        except OSError as error:
            raise _failure(request, f"{cache} cannot be written ({error.strerror}), and {_ELSEWHERE}") from None


@contextlib.contextmanager
def _turn(cache: str, package: Package) -> Iterator[int]:
    """Runs that need the same package wait for one another."""
    os.makedirs(cache, exist_ok=True)
    with open(f"{os.path.dirname(package.folder(cache))}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"Waiting for another run, which is fetching {package.name} {package.release}.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _fetch(package: Package, request: Request, cache: str, lock: int) -> None:
    folder, is_torch = Path(package.folder(cache)), package.name == "torch"
    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)  # a killed run's
    free, needed = shutil.disk_usage(cache).free, _ROOM_FOR_TORCH if is_torch else _ROOM_FOR_OTHERS
    if free < needed:
        room = f"that takes {format_size(needed)} in {cache}, which has {format_size(free)} free"
        raise _failure(request, f"{room}, and {_ELSEWHERE}")
    size = "about 3 GB to download, and 5 GB on disk" if is_torch else "about 10 MB"
    _say(
        f"A simulation needs the CUDA build of {package.name} {package.release}, which this Python lacks. Fetching it "
        f"once, into {folder.parent}: {size}. Your environment stays as it is."
    )
    target, temporary = partial / "site-packages", partial / "temporary"
    temporary.mkdir(parents=True)  # on this disk, since /tmp is often small
    command = [*_installer(request), "--target", str(target), "--only-binary", ":all:", _pin(package)]
    try:
        done = subprocess.run(
            command if is_torch else [*command, "--no-deps"],
            env=os.environ | {"TMPDIR": str(temporary)},
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # standard output may be for the JSON
            pass_fds=[lock],  # so that it keeps the turn if it outlives us
        )
        if done.returncode:
            raise _failure(request, "the installer failed, and says why above")
        if is_torch and not builds.has_cuda(str(target / "torch")):
            raise _failure(request, f"the torch {package.release} in your package index has no CUDA either")
        _keep_only_cuda(target)
        target.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _installer(request: Request) -> list[str]:
    python = request.python
    found = subprocess.run([python, "-c", _FIND_PIP], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    bundled, has_pip = found.stdout.strip(), not found.returncode and not found.stdout.strip()
    if not has_pip and (uv := shutil.which("uv")):
        return [uv, "pip", "install", "--python", python, "--compile-bytecode"]
    if not has_pip and not bundled:
        raise _failure(request, f"{python} has no pip, and there is no uv on PATH")
    quietly = ["--no-warn-conflicts", "--disable-pip-version-check"]
    return [python, *([bundled] if bundled else ["-m", "pip"]), "install", "--no-user", *quietly]


def _keep_only_cuda(target: Path) -> None:
    kept = {
        file.parts[0]
        for each in metadata.distributions(path=[str(target)])
        if _OF_CUDA.match(each.name)
        for file in each.files or ()
    }
    for entry in target.iterdir():
        if entry.name not in kept:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _pin(package: Package) -> str:
    return f"{package.name}==={package.release}"  # `==` would also match "+cpu"


def _failure(request: Request, why: str) -> WhyoomError:
    install = shlex.join([request.python, "-m", "pip", "install", *map(_pin, request.packages)])
    return WhyoomError(
        f"A simulation needs a CUDA build of torch, though no GPU, and none could be fetched: {why}. "
        f"Run this again once that is mended, or install one from PyPI in place of the CPU build: {install}"
    )


def _say(text: str) -> None:
    print(f"whyoom: {text}", file=sys.stderr, flush=True)
