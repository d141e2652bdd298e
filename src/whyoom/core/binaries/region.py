"""Reads parts of a file, trusting none of the offsets and sizes in it."""

import io
import struct
from typing import Any, BinaryIO, NamedTuple

LARGEST_READ = 512 << 20


class Corrupt(Exception):
    """Its text completes "Cannot scan FILE: ..."."""


class Region(NamedTuple):
    file: BinaryIO
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Region":
        return cls(io.BytesIO(data), 0, len(data))

    def part(self, offset: int, size: int) -> "Region":
        if offset + size > self.size:
            raise Corrupt("it is cut short or damaged (a part lies past the end)")
        return Region(self.file, self.start + offset, size)

    def whole(self, limit: int = LARGEST_READ) -> bytes:
        if self.size > limit:
            raise Corrupt(f"one of its parts is over the limit of {limit >> 20} MiB")
        self.file.seek(self.start)
        data = self.file.read(self.size)
        if len(data) < self.size:
            raise Corrupt("it shrank while it was being read")
        return data

    def read(self, offset: int, size: int) -> bytes:
        return self.part(offset, size).whole()

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))
