"""The sections of a 64-bit little-endian ELF file: a library for the host, or a cubin."""

import struct
from typing import NamedTuple

from whyoom.core.binaries.region import Corrupt, Region

MAGIC = b"\x7fELF"
LARGEST_TABLE = 64 << 20

_HEADER = struct.Struct("<4sBBxxB9xH20xQI6xHHH")
_SECTION = struct.Struct("<II16xQQI20x")
_NO_BITS, _EXTENDED = 8, 0xFFFF


class Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Elf:
    def __init__(self, file: Region) -> None:
        self._file = file
        magic, bits, order, self.abi, self.machine, table, self.flags, each, count, names = file.unpack(_HEADER, 0)
        if (magic, bits, order) != (MAGIC, 2, 1):
            raise Corrupt("it holds code that is not 64-bit little-endian ELF")
        if not table or each != _SECTION.size:
            raise Corrupt("its table of sections is missing or damaged")
        first = Section(*file.unpack(_SECTION, table))  # holds the figures that are too large for the header
        self._table = file.part(table, (count or first.size) * each).whole(LARGEST_TABLE)
        self._names = self.content(self.section(first.link if names == _EXTENDED else names)).whole(LARGEST_TABLE)

    def section(self, index: int) -> Section:
        if (index + 1) * _SECTION.size > len(self._table):
            raise Corrupt("it refers to a section that it does not have")
        return Section(*_SECTION.unpack_from(self._table, index * _SECTION.size))

    def named(self, name: bytes) -> Section | None:
        """None also for a section without content, as in a file of debugging symbols."""
        ended = name + b"\0"
        if ended in self._names:
            for fields in _SECTION.iter_unpack(self._table):
                if self._names.startswith(ended, fields[0]) and fields[1] != _NO_BITS:
                    return Section(*fields)
        return None

    def content(self, section: Section) -> Region:
        return self._file.part(section.offset, section.size)
