"""Picks from each fat binary the code that the driver would load, and decompresses it."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from whyoom.core.binaries.region import LARGEST_READ, Corrupt, Region

MAGIC = struct.pack("<I", 0xBA55ED50)

_CONTAINER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _THIS_ARCH_ONLY, _THIS_FAMILY_ONLY = 0x2000, 0x8000, 0x100000, 0x200000
_MOST_ENTRIES = 4096  # in one container, which has one or two for each architecture
_FREE_EXPANSION, _MOST_EXPANSION = 64 << 20, 100


class Code(NamedTuple):
    is_ptx: bool
    arch: int
    for_card: bool
    data: bytes


class _Entry(NamedTuple):
    is_ptx: bool
    arch: int
    flags: int
    stored: Region
    size: int  # once decompressed


def runs_on(card: int, is_ptx: bool, arch: int, flags: int = 0) -> bool:
    if flags & _THIS_ARCH_ONLY:
        return arch == card
    return arch <= card and (arch // 10 == card // 10 or (is_ptx and not flags & _THIS_FAMILY_ONLY))


def codes(section: Region, card: int) -> Iterator[Code]:
    def merit(entry: _Entry) -> tuple[bool, bool, int]:
        return runs_on(card, entry.is_ptx, entry.arch, entry.flags), not entry.is_ptx, -abs(entry.arch - card)

    allowance = _FREE_EXPANSION + _MOST_EXPANSION * section.size
    for container in _containers(section):
        entries = _entries(container)
        best = max(map(merit, entries), default=None)
        for entry in entries:
            if merit(entry) == best:
                allowance -= entry.size
                if allowance < 0 or entry.size > LARGEST_READ:
                    raise Corrupt("its compressed code claims a size past the limits")
                yield Code(entry.is_ptx, entry.arch, best[0], _decompressed(entry))


def _containers(section: Region) -> Iterator[Region]:
    offset = 0
    while offset < section.size:
        ahead = section.read(offset, min(4096, section.size - offset))
        if padding := len(ahead) - len(ahead.lstrip(b"\0")):
            offset += padding
            continue
        magic, header, size = section.unpack(_CONTAINER, offset)
        if magic != MAGIC or header < _CONTAINER.size:
            raise Corrupt("its CUDA code is damaged (a fat binary has no header)")
        yield section.part(offset + header, size)
        offset += header + size


def _entries(container: Region) -> list[_Entry]:
    entries: list[_Entry] = []
    offset = 0
    for _ in range(_MOST_ENTRIES):
        if offset == container.size:
            return entries
        kind, header, padded, packed, arch, flags, size = container.unpack(_ENTRY, offset)
        if header < _ENTRY.size:
            break
        stored = container.part(offset + header, padded)
        if kind in (_PTX, _CUBIN):
            stored, size = (stored.part(0, packed), size) if flags & (_LZ4 | _ZSTD) else (stored, padded)
            entries.append(_Entry(kind == _PTX, arch, flags, stored, size))
        offset += header + padded
    raise Corrupt("its CUDA code is damaged (the entries of a fat binary make no sense)")


def _decompressed(entry: _Entry) -> bytes:
    data = entry.stored.whole()
    if entry.flags & (_ZSTD | _LZ4):
        unpacked = (_from_zstd if entry.flags & _ZSTD else _from_lz4)(data, entry.size)
        if unpacked is None or len(unpacked) != entry.size:
            raise Corrupt("its compressed CUDA code is damaged")
        return unpacked
    return data


def _from_zstd(data: bytes, size: int) -> bytes | None:
    import zstandard

    try:  # as a stream, so that a size in the frame's own header is not what gets allocated
        return zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)
    except zstandard.ZstdError:
        return None


def _from_lz4(data: bytes, size: int) -> bytes | None:
    import lz4.block  # type: ignore[import-untyped]

    try:
        return bytes(lz4.block.decompress(data, uncompressed_size=size))
    except (lz4.block.LZ4BlockError, ValueError):
        return None
