"""Stack sizes in PTX. They are estimates, since registers are spilled only when the driver compiles it."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator

from whyoom.core.binaries.region import Corrupt

# Every repeat is bounded, so that matching stays linear.
_NAME = rb"([\w$]{1,4096})"
_TARGET = re.compile(rb"\.target\s{1,99}(?:sm|compute)_(\d{2,3})")
_FUNCTION = re.compile(rb"\.(entry|func)\s{1,99}(?:\([^()]{0,999}\)\s{0,99})?" + _NAME)
_LOCAL = re.compile(
    rb"\.local\s{1,99}(?:\.align\s{1,99}\d{1,4}\s{1,99})?\.[bsuf](\d{1,3})\s{1,99}[\w$]{1,99}\[(\d{1,12})\]"
)
_CALL = re.compile(rb"call(?:\.uni)?\s{1,99}(?:\([^()]{0,999}\)\s{0,99},\s{0,99})?" + _NAME)


def target(text: bytes) -> int:
    """Of a file that should be PTX from start to end."""
    found = _TARGET.search(text)
    if not found:
        raise Corrupt("it is text, but not PTX")
    if text.count(b"{") != text.count(b"}") or not text.rstrip(b"\0\r\n\t ").endswith((b"}", b";", b"64")):
        raise Corrupt("its PTX is cut short")
    return int(found[1])


def stacks(text: bytes) -> Iterator[tuple[bytes, int]]:
    starts, names = [-1], [b""]
    kernels: dict[bytes, None] = {}
    for found in _FUNCTION.finditer(text):
        starts.append(found.start())
        names.append(found[2])
        if found[1] == b"entry":
            kernels[found[2]] = None

    def owner(found: re.Match[bytes]) -> bytes:
        return names[bisect.bisect(starts, found.start()) - 1]

    frames: dict[bytes, int] = defaultdict(int)
    callees: dict[bytes, list[bytes]] = defaultdict(list)
    for found in _LOCAL.finditer(text):
        frames[owner(found)] += int(found[1]) // 8 * int(found[2])
    for found in _CALL.finditer(text):
        callees[owner(found)].append(found[1])
    heaviest = _heaviest_chains(list(kernels), frames, callees)
    return ((name, heaviest[name]) for name in kernels)


def _heaviest_chains(
    roots: list[bytes], frames: dict[bytes, int], callees: dict[bytes, list[bytes]]
) -> dict[bytes, int]:
    """Each function's frame plus its heaviest callee's. A recursive call counts as nothing."""
    totals: dict[bytes, int] = {}
    pending = [(name, False) for name in roots]
    while pending:
        name, callees_done = pending.pop()
        if callees_done:
            totals[name] = frames[name] + max((totals[callee] for callee in callees[name]), default=0)
        elif name not in totals:
            totals[name] = 0
            pending += [(name, True), *((callee, False) for callee in callees[name])]
    return totals
