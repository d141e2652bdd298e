"""Follows a capture as it grows, for the little that the launcher needs from it."""

import json
import re
from collections import Counter, defaultdict
from typing import Any, BinaryIO

from whyoom.core.capture.events import CODES, PROCESS_CODE, Alloc, Ended, Free, Outside, Phase, SkippedPeak, Started

_CHUNK = 1 << 20


class Tail:
    """Knows which processes have not ended. With `figures`, also the memory so far."""

    def __init__(self, file: BinaryIO, *, figures: bool) -> None:
        self.open_pids: set[int] = set()
        self.gpu_pids: set[int] = set()  # those of them that hold a context
        self._peak = 0  # of tensors and contexts, on the fullest device
        self._outside: dict[tuple[int, int, str], int] = {}
        self._skipped: dict[int, int] = {}
        self.phase: str | None = None
        self._file = file
        self._unfinished = b""
        self._pid = 0
        self._blocks: defaultdict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        self._live: Counter[int] = Counter()
        self._ray_pids: set[int] = set()
        self._phases: defaultdict[int, list[str]] = defaultdict(list)
        kinds = (Started, Ended, Outside, Phase, *((Alloc, Free, SkippedPeak) if figures else ()))
        codes = [PROCESS_CODE, *(CODES[kind] for kind in kinds)]
        self._wanted = re.compile(rf'\["(?:{"|".join(codes)})",.*\](?=\n)'.encode())

    @property
    def need(self) -> int:
        """So far, but for the gaps between blocks."""
        return self._peak + max(self._skipped.values(), default=0)

    def advance(self) -> None:
        while chunk := self._file.read(_CHUNK):
            whole, end, self._unfinished = (self._unfinished + chunk).rpartition(b"\n")
            for code, *fields in _parse(self._wanted.findall(whole + end)):
                self._take(code, fields)
            if len(chunk) < _CHUNK:
                break

    def is_idle_ray_worker(self, pid: int) -> bool:
        """Ray ends its workers from compiled code, with no word to us. One that was between phases had finished."""
        return pid in self._ray_pids and not self._phases[pid]

    def _take(self, code: str, fields: list[Any]) -> None:
        if code == CODES[Alloc]:
            _, block, device, size, *_ = fields
            self._blocks[self._pid][block] = device, size
            self._live[device] += size
            self._peak = max(self._peak, self._live[device])
        elif code == CODES[Free]:
            device, size = self._blocks[self._pid].pop(fields[1], (0, 0))
            self._live[device] -= size
        elif code == CODES[Phase]:
            self._change_phase(Phase(*fields))
        elif code == PROCESS_CODE:
            self._pid = fields[0]
        elif code == CODES[Started]:
            self.open_pids.add(self._pid)
            if "default_worker.py" in Started(*fields).command:
                self._ray_pids.add(self._pid)
        elif code == CODES[Outside]:
            self.gpu_pids.add(self._pid)
            _, device, kind, size, *_ = fields
            self._live[device] += size - self._outside.get((self._pid, device, kind), 0)
            self._outside[self._pid, device, kind] = size
        elif code == CODES[SkippedPeak]:
            self._skipped[self._pid] = fields[1]
        else:
            self.open_pids.discard(self._pid)
            self.gpu_pids.discard(self._pid)
            self._ray_pids.discard(self._pid)
            self._phases.pop(self._pid, None)
            for key in [each for each in self._outside if each[0] == self._pid]:
                self._live[key[1]] -= self._outside.pop(key)
            for device, size in self._blocks.pop(self._pid, {}).values():
                self._live[device] -= size

    def _change_phase(self, phase: Phase) -> None:
        nested = self._phases[self._pid]
        if phase.begins:
            nested.append(phase.name)
        elif nested:
            nested.pop()
        # The outermost, since backward and the optimizer alternate too fast to read.
        self.phase = nested[0] if nested else self.phase


def _parse(lines: list[bytes]) -> list[list[Any]]:
    """All at once, which is several times faster, unless a killed process left a line unfinished."""
    try:
        return list(json.loads(b"[" + b",".join(lines) + b"]"))
    except ValueError:
        half = len(lines) // 2
        return _parse(lines[:half]) + _parse(lines[half:]) if half else []
