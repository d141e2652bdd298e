"""Reads the stack sizes of CUDA kernels from compiled files, with no GPU or toolkit. The method: docs/real-runs.md."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from whyoom.core.binaries import cubin, elf, fatbin, ptx
from whyoom.core.binaries.region import Corrupt, Region
from whyoom.core.errors import WhyoomError

_PTX_OPENINGS = (b"//", b"/*", b".version")


class Stack(NamedTuple):
    symbol: str
    size: int | None  # bytes for each thread; None where recursion leaves it open
    arch: str  # "sm_86", or "compute_86" for an estimate from PTX
    for_card: bool  # False when the file has no code for the card, and that for another stands in


def stacks(path: str, capability: tuple[int, int]) -> Iterator[Stack]:
    """The kernels that a card of this compute capability would run. Holds one translation unit at a time."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Corrupt("it is not an ordinary file")
        with open(path, "rb") as file:
            yield from _read(Region(file, 0, os.fstat(file.fileno()).st_size), capability[0] * 10 + capability[1])
    except OSError as error:
        raise WhyoomError(f"Cannot read {path!r}: {error.strerror}. Check the path and its permissions.") from None
    except Corrupt as error:
        raise WhyoomError(
            f"Cannot scan {path!r}: {error}. Give a whole Linux library or object file, or a cubin, fatbin or PTX file."
        ) from None


def _read(file: Region, card: int) -> Iterator[Stack]:
    for code in _codes(file, card):
        arch = f"{'compute' if code.is_ptx else 'sm'}_{code.arch}"
        for symbol, size in ptx.stacks(code.data) if code.is_ptx else cubin.stacks(Region.of(code.data)):
            yield Stack(symbol.decode("ascii", "replace"), size, arch, code.for_card)


def _codes(file: Region, card: int) -> Iterator[fatbin.Code]:
    start = file.read(0, min(file.size, 256))
    if start.startswith(fatbin.MAGIC):
        yield from fatbin.codes(file, card)
    elif start.startswith(elf.MAGIC):
        image = elf.Elf(file)
        if image.machine == cubin.MACHINE:
            arch = cubin.arch(image)
            yield fatbin.Code(False, arch, fatbin.runs_on(card, False, arch), file.whole())
        elif section := image.named(b".nv_fatbin"):
            yield from fatbin.codes(image.content(section), card)
    elif start.lstrip().startswith(_PTX_OPENINGS):
        text = file.whole()
        arch = ptx.target(text)
        yield fatbin.Code(True, arch, fatbin.runs_on(card, True, arch), text)
    else:
        raise Corrupt("it is not compiled code of a kind that whyoom reads" if start else "it is empty")
