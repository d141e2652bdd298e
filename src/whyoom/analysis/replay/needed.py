"""Finds the capacity from which on a job always fits.

A replay that fits with `least` in use goes the same way on every capacity from there up to its own. So the search
descends from an endless card, each time to one byte under the last `least`, until a replay fails. When that takes too
long it strides instead, and may then step over a narrow range that fails.
"""

from dataclasses import replace

from whyoom.analysis.replay.card import Conditions, Replayer, Result
from whyoom.core.units import MIB

_ENDLESS = 1 << 56
_EXACT_WORK = 150_000  # ops, about a fifth of a second
_PATIENCE = 600_000  # ops, after which 2% is close enough
_STRIDES = 4


def needed(replayer: Replayer, card: Conditions, on_card: Result) -> int | None:
    """Above the card's capacity whenever `on_card` failed. None if no card is enough, as under a cap of zero."""
    trial = replace(card, carry_on=False)
    roomy = replayer.replay(replace(trial, capacity=_ENDLESS)) if on_card.pressed else on_card
    if roomy.failure:
        return None
    # The answer lies from `low` to `top`. Blocks can be up to 1 MiB larger than asked for, so no floor is assumed.
    low, top = (card.capacity + 1 if on_card.failure else 0), roomy.least
    work, stride, failed = 0, 0, False
    while low < top:
        if not on_card.failure and on_card.least < top <= card.capacity + 1:
            top = on_card.least
            continue
        if work > _EXACT_WORK:
            close_enough = max(2 * MIB, top // (500 if work < _PATIENCE else 50))
            if top - low <= close_enough and (on_card.failure or top <= card.capacity or low > card.capacity):
                break
            floor = max(low, min(top, roomy.peak.allocated + card.in_use))
            stride = (top - low) // 2 if failed else stride or max((top - floor) // _STRIDES, close_enough)
        capacity = max(low, top - max(1, stride))
        if not on_card.failure and capacity <= card.capacity < top:  # already replayed
            top = on_card.least
            continue
        result = replayer.replay(replace(trial, capacity=capacity))
        work += result.work
        if result.failure:
            low, failed = capacity + 1, True
        else:
            top = result.least
    return max(low, top)
