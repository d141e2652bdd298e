"""The compiled files in a folder or an installed package. No package is imported."""

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator

from whyoom.core.errors import WhyoomError

_COMPILED = re.compile(r"\.(so(\.\d+)*|cubin|fatbin|ptx)$")


def compiled_files(target: str) -> list[str]:
    """`target` is a folder, a name that can be imported, or the name of a distribution."""
    places = [target] if os.path.isdir(target) else _package(target) or _distribution(target)
    if not places:
        raise WhyoomError(
            f"{target!r} is not a file, a folder or a package installed beside whyoom. Give the path of a library, or "
            "run `python -m whyoom scan` with the Python that has the package."
        )
    return sorted(path for place in places for path in _under(place) if _COMPILED.search(path))


def _under(place: str) -> Iterator[str]:
    if os.path.isfile(place):
        yield place
    for folder, _, names in os.walk(place):
        yield from (os.path.join(folder, name) for name in names)


def _package(name: str) -> list[str]:
    top, *inner = parts = name.split(".")
    try:  # given a dotted name, find_spec would import the parents
        spec = importlib.util.find_spec(top) if all(map(str.isidentifier, parts)) else None
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    folders = list(spec.submodule_search_locations or ())
    if not inner:  # wheels keep the libraries that they bundle next to the package
        return [*folders, *(f"{folder}.libs" for folder in folders)] or [spec.origin or ""]
    parents = filter(os.path.isdir, (os.path.join(folder, *inner[:-1]) for folder in folders))
    return [os.path.join(at, entry) for at in parents for entry in os.listdir(at) if entry.split(".")[0] == inner[-1]]


def _distribution(name: str) -> list[str]:
    try:
        files = importlib.metadata.files(name) if re.fullmatch(r"\w[\w.-]*", name) else None
    except importlib.metadata.PackageNotFoundError:
        return []
    return [str(file.locate()) for file in files or ()]
