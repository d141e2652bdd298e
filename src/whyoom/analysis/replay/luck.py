"""Near a full card, where the gaps fall decides, and that hangs on things that are not known exactly.

cuDNN's workspaces come and go in any case, but their sizes shape the segments that later tensors are cut from. And a
card's total varies with its driver. So a verdict is firm only if the replays with other such values agree.
"""

from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.replay.card import Conditions, Replayer, Result

_DRAWS = 12
_PATIENCE = 1_500_000  # ops, about two seconds


def other_outcomes(replayer: Replayer, card: Conditions, spread: int, workspaces: bool) -> Iterator[Result]:
    """Lazily, the likeliest first. `spread` is how much more capacity the card may have."""
    plain = replace(card, carry_on=False)
    variants = [replace(plain, capacity=card.capacity + spread)] * bool(spread)
    if workspaces:
        variants += [
            replace(plain, optional=True, draw=draw, capacity=card.capacity + spread * (draw % 2))
            for draw in range(_DRAWS)
        ]
    work = 0
    for variant in variants:
        yield (result := replayer.replay(variant))
        work += result.work
        if work > _PATIENCE:
            return
