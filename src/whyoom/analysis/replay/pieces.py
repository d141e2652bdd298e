"""Cuts a card's ops into pieces, so that each repeat of a step is made of the same few."""

from itertools import accumulate
from typing import NamedTuple

from whyoom.analysis.replay.timeline import Request, Track

_SHORTEST, _LONGEST = 24, 256


class Piece(NamedTuple):
    ops: tuple[int, ...]
    filled: list[int]  # slots that it leaves with a new block
    emptied: list[int]  # slots that lose the block which they had before it
    gain: int  # in requested bytes
    rise: int  # the most by which they rise on the way


class Step(NamedTuple):
    piece: int
    start: int  # its position


def cut(track: Track) -> tuple[list[Piece], list[Step]]:
    """The distinct pieces, and the order in which they come."""
    sizes = [slot.size if isinstance(slot, Request) else 0 for slot in track.slots]
    numbers: dict[tuple[int, ...], int] = {}
    order = []
    start = 0
    while start < track.end:
        # Cutting at the least op in sight cuts each repeat at the same places, wherever the last cut fell.
        ahead = track.ops[start + _SHORTEST : min(start + _LONGEST, track.end)]
        end = min(start + _SHORTEST + (ahead.index(min(ahead)) if ahead else 0), track.end)
        order.append(Step(numbers.setdefault(tuple(track.ops[start:end]), len(numbers)), start))
        start = end
    return [_piece(ops, sizes) for ops in numbers], order


def start_of_climb(pieces: list[Piece], order: list[Step]) -> int:
    """The index in `order` of the first piece in which the requested bytes reach half their peak."""
    levels = accumulate((pieces[step.piece].gain for step in order), initial=0)
    highs = [level + pieces[step.piece].rise for step, level in zip(order, levels, strict=False)]
    peak = max(highs, default=0)
    return next((index for index, high in enumerate(highs) if high * 2 >= peak), 0)


def _piece(ops: tuple[int, ...], sizes: list[int]) -> Piece:
    filled: set[int] = set()
    emptied = []
    level = rise = 0
    for op in ops:
        if op < 0:
            level -= sizes[~op]
            if ~op in filled:
                filled.remove(~op)
            else:
                emptied.append(~op)
        elif sizes[op]:
            filled.add(op)
            level += sizes[op]
            if level > rise:
                rise = level
    return Piece(ops, list(filled), emptied, level, rise)
