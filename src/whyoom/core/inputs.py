"""Opens a file or a stream, plain or gzipped, and hands its content over piece by piece."""

import itertools
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from whyoom.core.errors import WhyoomError
from whyoom.core.units import GIB, MIB

PIECE = MIB
LARGEST = GIB  # of content that has to be held in memory
# Real snapshots and captures shrink 5 to 30 times. A file of nothing but repeats shrinks a thousand times.
MOST_EXPANSION = 200
_EXPANSION_IGNORED_BELOW = 16 * MIB
_GZIP = b"\x1f\x8b"
_HEAD = 4096


class Input:
    """Can be read once, so that a pipe does as well as a file."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self.cut_short = False  # its gzip stream stops early; known once it has been read
        self._file = file
        self._stored = 0  # bytes read from the file
        self._waiting = 0  # of which not yet unpacked
        self._rest = self._content()
        self.head = b""  # at least the first few thousand bytes, to tell what it is
        while len(self.head) < _HEAD and (piece := next(self._rest, b"")):
            self.head += piece

    def pieces(self) -> Iterator[bytes]:
        """All of it, however much that is."""
        return itertools.chain([self.head], self._rest)

    def bounded_pieces(self, advice: str) -> Iterator[bytes]:
        """For a reader whose memory grows with the content. `advice` says how to make a smaller file."""
        size = 0
        for piece in self.pieces():
            size += len(piece)
            if size > LARGEST:
                raise WhyoomError(f"{self.name} holds over {LARGEST // GIB} GiB, which is the limit. {advice}")
            if size > max((self._stored - self._waiting) * MOST_EXPANSION, _EXPANSION_IGNORED_BELOW):
                raise WhyoomError(
                    f"{self.name} unpacks to over {MOST_EXPANSION} times its size, which is the limit. "
                    "If you trust it, unpack it with gunzip first."
                )
            yield piece

    def _read(self) -> bytes:
        data = self._file.read(PIECE)
        self._stored += len(data)
        return data

    def _content(self) -> Iterator[bytes]:
        try:
            data = self._read()
            if data.startswith(_GZIP):
                yield from self._unpacked(data)
            else:
                yield data
                yield from iter(self._read, b"")
        except OSError as error:
            raise _unreadable(self.name, error) from None
        except zlib.error:
            raise WhyoomError(f"Cannot read {self.name}: its gzip data is damaged. Copy it again.") from None

    def _unpacked(self, data: bytes) -> Iterator[bytes]:
        """Unlike the gzip module, this keeps all that comes before a cut."""
        while data.startswith(_GZIP[: len(data)]) and data:  # `cat a.gz b.gz` makes several members
            member = zlib.decompressobj(wbits=31)
            while not member.eof:
                piece = member.decompress(data, PIECE)
                data = member.unconsumed_tail
                self._waiting = len(member.unused_data or data)
                if piece:
                    yield piece
                if not (piece or data or member.eof) and not (data := self._read()):
                    self.cut_short = True
                    return
            data = member.unused_data or self._read()


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Input]:
    name = os.fspath(path)
    try:
        file = open(name, "rb")  # noqa: SIM115 (an OSError of the caller's is not this file's)
    except (OSError, ValueError) as error:
        raise _unreadable(name, error) from None
    with file:
        yield Input(file, name)


def _unreadable(name: str, error: Exception) -> WhyoomError:
    reason = getattr(error, "strerror", None) or error
    shown = name if len(name) <= 200 else name[:200] + "..."
    if "\n" in name or "of memory" in name:
        return WhyoomError("That is a message, where a file's path belongs. Pipe it to `whyoom explain`, or save it.")
    return WhyoomError(f"Cannot read {shown}: {reason}. Check the path.")
