"""Near a full card, where the gaps fall decides, and that hangs on things that are not known exactly.

cuDNN's workspaces come and go in any case, but their sizes shape the segments that later tensors are cut from. And a
card's total varies with its driver. So a verdict is firm only if the replays with other such values agree.
"""

from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.replay.card import Conditions, Replayer, Result

_DRAWS = 12
_PATIENCE = 1_500_000  # ops, about two seconds


def stranded(capacity: int, workspace: int, granted: int) -> int:
    """What a lasting tensor may put out of use, by landing in a segment that the largest workspace left.

    That segment can no longer be given back, and if a huge one was `granted`, a piece of it holds no large tensor.
    """
    return max(min(capacity // 20, workspace), granted // 3)


def lucky(others: Iterator[Result], spread: int) -> Result | None:
    """For a job that fails: one of its `other_outcomes` that runs, if a driver's larger total or a fifth of them do."""
    outcomes = list(others)
    running = [each for each in outcomes if not each.failure]
    by_driver = spread and not outcomes[0].failure
    return running[0] if by_driver or len(running) * 5 > len(outcomes) else None


def other_outcomes(replayer: Replayer, card: Conditions, spread: int, workspace: int) -> Iterator[Result]:
    """Lazily. The card may have `spread` more capacity, and `workspace` is the largest whose size is a guess."""
    plain = replace(card, carry_on=False)
    variants = [replace(plain, capacity=card.capacity + spread)] * bool(spread)
    if workspace:
        slots, placed = replayer.track.slots, replayer.replay(replace(plain, optional=True)).placements
        granted = max((size for slot, size in placed if getattr(slots[slot], "optional", False)), default=0)
        changes = -stranded(card.capacity, workspace, granted), 0, spread
        variants += [
            replace(plain, optional=True, draw=draw, capacity=card.capacity + changes[draw % 3])
            for draw in range(_DRAWS)
        ]
    work = 0
    for variant in variants:
        yield (result := replayer.replay(variant))
        work += result.work
        if work > _PATIENCE:
            return
