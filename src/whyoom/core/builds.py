"""Which build of torch a Python has, and where whyoom keeps the CUDA build that stands in for a CPU one.

Every process of a simulation reads this at start-up, and the launcher does the fetching. Nothing here imports torch.
"""

import contextlib
import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from typing import NamedTuple

ABI = EXTENSION_SUFFIXES[0].split(".")[1]
_COMPANIONS = ("torchvision", "torchaudio")  # each is compiled against one build of torch
_VERSION = re.compile(r"""^__version__[^=\n]*= *['"]([^'"\n]+)""", re.MULTILINE)


class Package(NamedTuple):
    name: str
    release: str  # "2.13.0", with no "+cpu"
    abi: str  # of the Python that it is for: "cpython-311-x86_64-linux-gnu"

    def folder(self, cache: str) -> str:
        """It exists only once it is whole. The name of its last part is how a library is told from the user's code."""
        return os.path.join(cache, "-".join(self), "site-packages")


def home(name: str) -> str | None:
    """The folder from which this Python would import the package."""
    spec = find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def version(folder: str) -> str | None:
    for file in ("version.py", "__init__.py"):
        with contextlib.suppress(OSError), open(os.path.join(folder, file), errors="replace") as text:
            if found := _VERSION.search(text.read()):
                return found[1]
    return None


def has_cuda(torch_folder: str) -> bool:
    return os.path.exists(os.path.join(torch_folder, "lib", "libc10_cuda.so"))


def wanted() -> list[Package]:
    """The CUDA builds that this Python needs in place of its own, torch first."""
    torch = home("torch")
    if torch is None or has_cuda(torch):
        return []
    found = []
    for name in ("torch", *_COMPANIONS):
        if (folder := home(name)) and (release := re.match(r"\d+\.\d+\.\d+", version(folder) or "")):
            found.append(Package(name, release[0], ABI))
        elif name == "torch":
            break
    return found


class Request(NamedTuple):
    """For the launcher, which alone may write to the cache."""

    python: str
    packages: list[Package]


def missing(cache: str) -> Request | None:
    packages = [each for each in wanted() if not os.path.isdir(each.folder(cache))]
    return Request(sys.executable, packages) if packages else None
