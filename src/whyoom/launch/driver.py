"""Checks that a simulation can run, and lays out the stand-in driver. Nothing here imports torch."""

import json
import os
import shlex
import sys

from whyoom.core import builds, versions
from whyoom.core.errors import WhyoomError
from whyoom.core.settings import DRIVER, NAMES, Settings, cache_path

_NAMES = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1")  # under which programs look for the real ones
_CONTAINER = 'docker run --rm -it --platform linux/amd64 -v "$PWD":/job -w /job python:3.12 bash'


def require() -> None:
    if sys.platform != "linux":
        raise WhyoomError(
            f"A simulation needs Linux, though no GPU. Start a container, with `{_CONTAINER}`. Install whyoom and "
            "the job's packages there, and give the same command. `whyoom explain` works here."
        )
    if not (os.path.exists(DRIVER) and os.path.exists(NAMES)):
        raise WhyoomError(
            "This copy of whyoom lacks its library, and cannot simulate. "
            "`pip install` builds it on x86-64 and 64-bit Arm with glibc."
        )


def provide_torch() -> str | None:
    """For a job that whyoom's own Python runs. Gives torch's version, if it says."""
    install = f"{shlex.quote(sys.executable)} -m pip install 'torch>={versions.OLDEST}'"
    if (folder := builds.home("torch")) is None:
        raise WhyoomError(f"torch is not installed beside whyoom. Any build will do, CPU-only too: {install}")
    version = builds.version(folder)
    if version and not versions.is_supported(version, versions.OLDEST):
        raise WhyoomError(f"torch {version} is too old: whyoom needs {versions.OLDEST}. Upgrade it: {install}")
    if request := builds.missing(builds_folder()):
        _fetch(request)
    return version


def builds_folder() -> str:
    return os.path.join(cache_path(), "builds")


def prepare(settings: Settings) -> None:
    if settings.mode == "simulate":
        os.mkdir(settings.driver_folder)
        for name in _NAMES:
            os.symlink(DRIVER, os.path.join(settings.driver_folder, name))
        os.symlink(NAMES, os.path.join(settings.driver_folder, os.path.basename(NAMES)))


def provide_requested(settings: Settings, provided: list[builds.Request]) -> bool:
    """Which Pythons a command starts, only a run can show. True if one lacked a build, so that the job must rerun."""
    if not os.path.exists(settings.request_file):
        return False
    with open(settings.request_file) as file:
        python, packages = json.loads(file.readline())
    request = builds.Request(python, [builds.Package(*each) for each in packages])
    if request in provided:
        raise WhyoomError(f"{python} cannot read {settings.builds}. Set XDG_CACHE_HOME to a folder that it can.")
    _fetch(request)
    provided.append(request)
    print("whyoom: Starting the job again.", file=sys.stderr)
    return True


def _fetch(request: builds.Request) -> None:
    from whyoom.launch import fetching  # needs POSIX

    fetching.fetch(request, builds_folder())
