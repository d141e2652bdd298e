"""Ranks combinations of levers on paper: first those that keep results, and then the cheapest."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from whyoom.core.changes import Change
from whyoom.fixing.job import Edit, Job, Recompute, Spelling, UnspellableError
from whyoom.fixing.levers import Lever, Step
from whyoom.fixing.paper import Effect, Paper

_WEIGHED, _AT_ONCE = 9, 3  # levers of each sort, and in one combination
_WORTH_A_RUN = 1.04  # the load up to which a plan that keeps results is tried, since paper errs both ways
_SAFE = 0.95  # and above which it comes after the others
_LEAST_GAIN = 0.01


class Plan(NamedTuple):
    steps: dict[Lever, Step]
    load: float  # the need as a share of the room, on paper

    @property
    def changes_results(self) -> bool:
        return any(lever.changes_results for lever in self.steps)

    @property
    def is_checked(self) -> bool:
        return all(lever.checked for lever in self.steps)

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps.values())

    @property
    def effects(self) -> list[Effect]:
        return [step.effect for step in self.steps.values()]

    @property
    def spelling(self) -> Spelling:
        return [part for step in self.steps.values() for part in step.spelling]

    @property
    def changes(self) -> list[Change]:
        return [
            Change(each.knob, step.value, step.text, each.changes_results, each.draws and not each.changes_results)
            for each, step in self.steps.items()
        ]


def ranked(paper: Paper, job: Job, levers: Iterable[Lever]) -> list[Plan]:
    """Those that close the gap, and have no lever to spare."""
    useful, plans = _useful(paper, levers), []
    found: list[set[Lever]] = []
    for count in range(1, _AT_ONCE + 1):
        for chosen in combinations(useful, count):
            if not any(known <= set(chosen) for known in found) and _go_together(chosen) and _closes(paper, chosen):
                found.append(set(chosen))
                plans.append(tuned(paper, chosen))
    for sort in ([lever for lever in useful if not lever.changes_results], useful):
        if not any(known <= set(sort) for known in found) and _closes(paper, many := _all_that_help(paper, sort)):
            found.append(set(many))
            plans.append(tuned(paper, many))
    return sorted((plan for plan in plans if _can_be_spelled(job, plan)), key=_order)


def nearest(paper: Paper, job: Job, levers: Iterable[Lever]) -> Plan | None:
    """Where nothing closes the gap."""
    chosen = _all_that_help(paper, _useful(paper, levers))
    plan = tuned(paper, chosen)
    gains = plan.load < max(paper.loads([])) * (1 - 5 * _LEAST_GAIN)
    return plan if gains and _can_be_spelled(job, plan) else None


def tuned(
    paper: Paper, levers: Sequence[Lever], correct: Callable[[float], float] = float, fills: float | None = None
) -> Plan:
    """The mildest steps that leave some room. `correct` turns a load on paper into the one that runs lead to expect."""
    at = dict.fromkeys(levers, 0)

    def loads(places: dict[Lever, int]) -> list[float]:
        return [*map(correct, paper.loads([lever.steps[place].effect for lever, place in places.items()]))]

    least = max(loads({lever: len(lever.steps) - 1 for lever in levers}))
    # Where the room cannot be had, the last steps would cost much and gain little.
    fills = fills or min((lever.fills for lever in levers), default=1)
    aim = max(fills, min(least * 1.05, max(least, (least + 1) / 2)))
    while max(loads(at)) > aim:
        moves = [at | {lever: place + 1} for lever, place in at.items() if place + 1 < len(lever.steps)]
        if not moves:
            break
        at = min(moves, key=lambda move: _excess(loads(move), aim))
    return Plan({lever: lever.steps[place] for lever, place in at.items()}, max(loads(at)))


def _excess(loads: Iterable[float], aim: float = 1.0) -> float:
    return sum(max(0.0, load - aim) for load in loads)


def _at_most(paper: Paper, levers: Iterable[Lever]) -> list[float]:
    return paper.loads([lever.steps[-1].effect for lever in levers])


def _useful(paper: Paper, levers: Iterable[Lever]) -> list[Lever]:
    before = paper.loads([])
    aim = min(1.0, max(before) * 0.95)  # a job can fail though its tensors leave room
    gains = {}
    for lever in levers:
        after = _at_most(paper, [lever])
        gain = max((min(old - new, old - aim) for old, new in zip(before, after, strict=True)), default=0)
        if gain > _LEAST_GAIN * min(1.0, max(before) - aim) and after[-1] <= max(1.0, before[-1]):
            gains[lever] = round(math.log(_excess(after, aim) + 0.1), 1), lever.steps[0].cost
    keeping = {lever: gain for lever, gain in gains.items() if not lever.changes_results}
    return _varied(keeping) + _varied({lever: gain for lever, gain in gains.items() if lever not in keeping})


def _varied(gains: dict[Lever, tuple[float, float]]) -> list[Lever]:
    """The best few, without so many for one module that those for another are crowded out."""
    chosen: list[Lever] = []
    while len(chosen) < _WEIGHED and (rest := [lever for lever in gains if lever not in chosen]):
        chosen.append(min(rest, key=lambda one: (sum(not one.goes_with(each) for each in chosen) // 4, gains[one])))
    return chosen


def _go_together(levers: Sequence[Lever]) -> bool:
    return all(one.goes_with(other) for one, other in combinations(levers, 2))


def _closes(paper: Paper, levers: Sequence[Lever]) -> bool:
    if all(lever.steps[-1].effect.packs for lever in levers) and paper.run.failure:
        return paper.run.fits_expandable and paper.loads([])[-1] <= 1  # a replay tells better than paper
    limit = 1.0 if any(lever.changes_results for lever in levers) else _WORTH_A_RUN
    load = max(_at_most(paper, levers))
    return load <= limit and load < max(paper.loads([])) * (1 - _LEAST_GAIN)


def _all_that_help(paper: Paper, levers: Sequence[Lever]) -> list[Lever]:
    chosen: list[Lever] = []
    for lever in levers:
        if _go_together([*chosen, lever]):
            chosen.append(lever)
    enough = max(1.0, max(_at_most(paper, chosen)) * (1 + 2 * _LEAST_GAIN))
    for lever in sorted(chosen, key=lambda each: -each.steps[-1].cost):
        if max(_at_most(paper, rest := [each for each in chosen if each is not lever])) <= enough:
            chosen = rest
    return chosen


def _can_be_spelled(job: Job, plan: Plan) -> bool:
    try:
        job.after(plan.spelling)
    except UnspellableError:
        return False
    return True


def _order(plan: Plan) -> tuple[bool, bool, bool, bool, float]:
    """A colleague takes the job's own switches, and its libraries', before a line that needs whyoom."""
    unchecked = not all(lever.checked or lever.probe for lever in plan.steps)
    ours = any(
        isinstance(part, Recompute) or (isinstance(part, Edit) and "whyoom" in part.text) for part in plan.spelling
    )
    return plan.changes_results, plan.load > _SAFE, unchecked, ours and not plan.changes_results, plan.cost
