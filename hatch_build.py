"""Compiles the stand-in driver and the guard's library, so that nobody who installs whyoom needs a compiler.

`python hatch_build.py` compiles them again in place, after a change to their source.
"""

import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DRIVER = Path(__file__).parent / "src/whyoom/runtime/device"
BUILT = DRIVER / "libwhyoom-cuda.so"
NAMES = Path(__file__).parent / "src/whyoom/launch/guard/native/libwhyoom-names.so"
MACHINES = ("x86_64", "aarch64")


def expand(word):
    """The names that a word with braces stands for."""
    if not (inner := re.search(r"\{([^{}]*)\}", word)):
        return {word}
    return {name for part in inner[1].split(",") for name in expand(word[: inner.start()] + part + word[inner.end() :])}


def listed_calls():
    lines = ['#include "library.h"']
    for word in re.sub(r"#.*", "", (DRIVER / "native/calls.txt").read_text()).split():
        if word.startswith("["):
            macro = word.strip("[]")
        else:
            lines += [f"{macro}({name})" for name in sorted(expand(word))]
    return "\n".join(lines)


def build():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "calls.c").write_text(listed_calls())
        sources = [*sorted(DRIVER.glob("native/*.c")), Path(folder, "calls.c")]
        # Exceptions pass through it, and an extension's cudaMalloc is told from PyTorch's by the return address.
        flags = "-shared -fPIC -O2 -s -Wall -fvisibility=hidden -fasynchronous-unwind-tables -Wl,-soname,libcuda.so.1"
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.17"]
        subprocess.run([*compiler, *flags.split(), f"-I{DRIVER}/native", *sources, "-o", BUILT], check=True)
        names = [*sorted(NAMES.parent.glob("*.c")), "-ldl", "-o", NAMES]
        subprocess.run([*compiler, "-shared", "-fPIC", "-O2", "-s", "-Wall", *names], check=True)


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform == "linux" and platform.machine() in MACHINES and platform.libc_ver()[0] == "glibc":
            build()
            build_data["artifacts"].extend([BUILT.name, NAMES.name])
            build_data |= {"pure_python": False, "tag": f"py3-none-manylinux_2_17_{platform.machine()}"}


if __name__ == "__main__":
    build()
