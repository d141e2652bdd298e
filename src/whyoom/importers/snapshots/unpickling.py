"""Reads a pickle of plain data. It has no way to import, call or build anything else.

`pickle.Unpickler` can be made to refuse globals, but a dozen bytes still make it take gigabytes, and a key made of
nested tuples crashes or hangs it. So the few instructions that plain data needs are carried out here.
"""

import io
import pickletools
import re
import struct
import time
from collections.abc import Iterator
from typing import Any

from whyoom.core.units import MIB

DEEPEST = 64  # containers that are being filled at once
LONGEST_TEXT = MIB
MOST_SECONDS = 120  # of processor time
_TALLEST = 100_000  # items waiting for their container; pickle hands them over a thousand at a time
_BYTES_PER_OBJECT = 4  # real snapshots have over 20
_STRIDE = 64 * 1024  # bytes between checks of the limits

_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_RUNS_CODE = {"GLOBAL", "STACK_GLOBAL", "INST", "OBJ", "REDUCE", "BUILD", "NEWOBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4"}
_RUNS_CODE |= {"PERSID", "BINPERSID"}
_SCALARS = {
    "INT",
    "LONG",
    "LONG1",
    "FLOAT",
    "BINFLOAT",
    "UNICODE",
    "BINUNICODE",
    "BININT2",
    "SHORT_BINBYTES",
    "BINBYTES",
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# Most of a snapshot is stacks: lists of frames that have been seen before, often the very same list again.
_KNOWN_ITEMS = re.compile(rb"(?:h.|j....){1,1000}e", re.DOTALL)
_UINT = struct.Struct("<I").unpack_from
_INT = struct.Struct("<i").unpack_from


class Refused(Exception):
    """Its text completes a sentence that starts with the file's name."""


def load(pieces: Iterator[bytes]) -> tuple[Any, int]:
    """The data, and how many containers are in it."""
    machine = _Machine(pieces)
    try:
        while not machine.run():
            pass
        return machine.stack.pop(), machine.containers
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, struct.error):
        raise Refused("is cut off or damaged") from None


class _Machine:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.stack: list[Any] = []
        self.containers = 0
        self._marks: list[int] = []
        self._memo: list[Any] = []
        self._runs: dict[bytes, list[Any]] = {}
        self._pieces, self._data, self._at, self._passed = pieces, b"", 0, 0
        self._deadline = time.process_time() + MOST_SECONDS

    def run(self) -> bool:
        """A stride of instructions, the commonest first. True at the end."""
        self._check_and_refill()
        data, at, stack, memo, marks = self._data, self._at, self.stack, self._memo, self._marks
        push, stop = stack.append, at + _STRIDE
        while at < stop:
            code = data[at]
            at += 1
            if code == 0x68:  # BINGET
                push(memo[data[at]])
                at += 1
            elif code == 0x6A:  # LONG_BINGET
                push(memo[_UINT(data, at)[0]])
                at += 4
            elif code == 0x94:  # MEMOIZE
                memo.append(stack[-1])
            elif code == 0x4B:  # BININT1
                push(data[at])
                at += 1
            elif code == 0x4A:  # BININT
                push(_INT(data, at)[0])
                at += 4
            elif code == 0x8A and data[at] <= 9:  # LONG1
                start, at = at + 1, at + 1 + data[at]
                push(int.from_bytes(data[start:at], "little", signed=True))
            elif code == 0x28:  # MARK
                if stack and type(stack[-1]) is list and (run := _KNOWN_ITEMS.match(data, at)):
                    self._extend(run[0])
                    at = run.end()
                else:
                    marks.append(len(stack))
                    if len(marks) > DEEPEST:
                        raise Refused(f"nests deeper than {DEEPEST} levels, which is the limit")
            elif code == 0x7D or code == 0x5D:  # EMPTY_DICT, EMPTY_LIST
                push({} if code == 0x7D else [])
                self.containers += 1
            elif code == 0x75:  # SETITEMS
                self._set(marks.pop())
            elif code == 0x8C:  # SHORT_BINUNICODE
                start, at = at + 1, at + 1 + data[at]
                push(data[start:at].decode(errors="replace"))
            elif code == 0x2E:  # STOP
                return True
            else:
                at = self._rare(code, at)
        self._at = at
        return False

    def _check_and_refill(self) -> None:
        if len(self.stack) > _TALLEST:
            raise Refused(f"has over {_TALLEST:,} values open at once, which is the limit")
        if (self.containers + len(self._memo)) * _BYTES_PER_OBJECT > self._passed + self._at + 4 * _STRIDE:
            raise Refused("would take far more memory than a snapshot of its size does")
        if time.process_time() > self._deadline:
            raise Refused(f"takes over {MOST_SECONDS} seconds to read, which is the limit")
        while len(self._data) - self._at < _STRIDE + LONGEST_TEXT and (piece := next(self._pieces, None)):
            self._data, self._passed, self._at = self._data[self._at :] + piece, self._passed + self._at, 0

    def _extend(self, run: bytes) -> None:
        items = self._runs.get(run)
        if items is None:
            items, at, memo = [], 0, self._memo
            while run[at] != 0x65:
                short = run[at] == 0x68
                items.append(memo[run[at + 1] if short else _UINT(run, at + 1)[0]])
                at += 2 if short else 5
            if len(self._runs) < _TALLEST:
                self._runs[run] = items
        self.stack[-1].extend(items)

    def _set(self, start: int) -> None:
        stack = self.stack
        keys = stack[start::2]
        target = stack[start - 1]
        if type(target) is not dict:
            raise TypeError(target)
        if set(map(type, keys)) == {str}:
            target.update(zip(keys, stack[start + 1 :: 2], strict=True))
        else:  # no snapshot needs these, and they can be chosen to hash slowly
            target.update(
                (key, value) for key, value in zip(keys, stack[start + 1 :: 2], strict=True) if type(key) is str
            )
        del stack[start:]

    def _take(self, start: int) -> list[Any]:
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _rare(self, code: int, at: int) -> int:
        opcode, stack = _OPCODES[code], self.stack
        name, argument = opcode.name, None
        if name in _RUNS_CODE:
            raise Refused("refers to Python code, which a snapshot never does. Nothing in it was run")
        if opcode.arg:
            stream = io.BytesIO(self._data)  # shares the bytes
            stream.seek(at)
            argument, at = opcode.arg.reader(stream), stream.tell()
        if name in _SCALARS:
            stack.append(argument)
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in ("PUT", "BINPUT", "LONG_BINPUT") and argument == len(self._memo):
            self._memo.append(stack[-1])
        elif name == "GET":
            stack.append(self._memo[int(str(argument))])
        elif name in ("APPEND", "APPENDS"):
            items = self._take(-1 if name == "APPEND" else self._marks.pop())
            stack[-1].extend(items)
        elif name == "SETITEM":
            self._set(len(stack) - 2)
        elif name.startswith("TUPLE") or name == "LIST":
            stack.append(self._take(-int(name[-1]) if name[-1].isdigit() else self._marks.pop()))
            self.containers += 1
        elif name == "DICT":
            stack.insert(self._marks[-1], {})
            self._set(self._marks.pop() + 1)
            self.containers += 1
        elif name not in ("PROTO", "FRAME"):
            raise Refused("is damaged, or holds more than lists, dictionaries, numbers and text")
        return at
