"""Stack sizes in machine code: what `cuobjdump -res-usage` prints as STACK."""

import struct
from collections.abc import Iterator

from whyoom.core.binaries.elf import LARGEST_TABLE, Elf
from whyoom.core.binaries.region import Corrupt, Region

MACHINE = 190

_RECORD = struct.Struct("<BBH")
_SIZE_OF_SYMBOL = struct.Struct("<II")
_SYMBOL = struct.Struct("<IxB18x")
_WITH_DATA, _MIN_STACK_SIZE, _IS_KERNEL, _RECURSIVE = 4, 0x12, 0x10, 0xFFFFFFFF
_LARGEST_INFO, _LONGEST_NAME = 8 << 20, 4096


def arch(image: Elf) -> int:
    return int(image.flags >> 8 if image.abi >= 8 else image.flags) & 0xFF


def stacks(code: Region) -> Iterator[tuple[bytes, int | None]]:
    image = Elf(code)
    info = image.named(b".nv.info")
    if info is None or not (sizes := _sizes(image.content(info).whole(_LARGEST_INFO))):
        return
    table = image.section(info.link)
    symbols = image.content(table)
    names = image.content(image.section(table.link)).whole(LARGEST_TABLE)
    for index, size in sizes.items():
        start, other = symbols.unpack(_SYMBOL, index * _SYMBOL.size)
        if other & _IS_KERNEL:
            yield names[start : start + _LONGEST_NAME].partition(b"\0")[0], None if size == _RECURSIVE else size


def _sizes(records: bytes) -> dict[int, int]:
    """By symbol. Each covers the function and all that it calls."""
    sizes, offset = {}, 0
    try:
        while offset < len(records):
            form, attribute, length = _RECORD.unpack_from(records, offset)
            offset += _RECORD.size
            if form == _WITH_DATA:
                if attribute == _MIN_STACK_SIZE:
                    symbol, size = _SIZE_OF_SYMBOL.unpack_from(records, offset)
                    sizes[symbol] = size
                offset += length
    except struct.error:
        raise Corrupt("the records of a kernel are damaged") from None
    return sizes
