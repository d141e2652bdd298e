"""Programs that a simulated job finds on its PATH, ahead of any real ones."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from whyoom.core.settings import Settings

# They would start the job for real, on another machine.
SUBMITTERS = ("sbatch", "srun", "salloc", "qsub", "bsub")


def provide(settings: Settings, path: str) -> str:
    """Make them, and give the PATH that leads to them."""
    if settings.mode != "simulate":
        return path
    folder = Path(settings.alias or settings.folder, "bin")
    folder.mkdir(exist_ok=True)
    _write(folder / "nvidia-smi", _running_module(settings, "whyoom.runtime.device.nvml.smi"))
    for name in SUBMITTERS:
        if shutil.which(name, path=path):
            _write(folder / name, f'echo "whyoom: {refusal(name)}" >&2\n: > "$0.refused"\nexit 1')
    return os.pathsep.join([str(folder), path])


def refusal(submitter: str) -> str:
    return f"{submitter} would start the job for real, elsewhere. Simulate the command that it runs."


def refused(settings: Settings) -> list[str]:
    return [name for name in SUBMITTERS if Path(settings.folder, "bin", f"{name}.refused").exists()]


def _running_module(settings: Settings, *words: str) -> str:
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.variables({}).items())
    return f'{exports}exec {shlex.join([sys.executable, "-m", *words])} "$@"'


def _write(program: Path, text: str) -> None:
    program.write_text(f"#!/bin/sh\n{text}\n")
    program.chmod(0o700)
