"""Which way a dry iteration goes where a condition is unknown, and whether the other way is worth a real iteration."""

import ast
from collections.abc import Callable
from typing import Any

from whyoom.runtime.loops import hooks, source
from whyoom.runtime.loops.dry.scout import Frame, Scout
from whyoom.runtime.loops.dry.unknown import CLOCK, OUTCOME, SCORE, Unknown
from whyoom.runtime.process import frames

_ENDS_THE_JOB = {"exit", "_exit", "quit", "abort"}
_SAYS = {"print", "info", "warning", "error", "debug", "write", "format", "item", "time", "len", "float", "round"}


class Branch:
    def __init__(self, file: str, node: ast.If, scope: list[ast.stmt], own_exits: tuple[type, ...]) -> None:
        """`own_exits` are the statements that leave the loop whose dry iterations these are."""
        self._key, self._site = source.key(file, node), id(node.test) + 2
        self._is_users = frames.owners[file] == frames.USER
        self._arms = arms = node.orelse, node.body
        self._scope = scope
        self._fails = [bool(arm) and _fails(arm[-1]) for arm in arms]
        self._leaves = [bool(arm) and isinstance(arm[-1], ast.Break | ast.Return) for arm in arms]
        self._exits = [bool(arm) and isinstance(arm[-1], own_exits) for arm in arms]
        self._works = [any(map(_is_work, source.walk(arm))) for arm in arms]
        self._usual = self._fails[0] or self._leaves[0] or _is_likely(node.test)
        self._usual &= not self._fails[1] and not self._leaves[1]

    def choice(self, test: Callable[[Frame], Any]) -> Callable[[Frame], bool]:
        site = self._site + 4

        def choose(f: Frame) -> bool:
            f.scout.deciding = self._site
            outcome = test(f)
            if type(outcome) is not bool:
                outcome = self._guess(f.scout, outcome)
            f.scout.marks.add(site + outcome)
            return outcome

        return choose

    def _guess(self, scout: Scout, value: Unknown) -> bool:
        key, counts = self._key, hooks.conditions[self._key].counts
        scout.guesses += not any(self._fails)
        if any(self._fails):
            return self._fails[0]
        if value.rank >= SCORE.rank:
            self._sway(scout, value, counts)
        if any(self._exits):
            scout.exits[key] = self._exits[0], value.rank
            if self._works[1] and self._is_users and value.rank >= OUTCOME.rank:
                scout.last_words.add(key)
            return self._exits[0]
        scout.unknown_exits += any(self._leaves)
        outcome = self._usual if not any(counts) else bool(counts[1])
        if value is CLOCK:
            outcome = scout.clocks.setdefault(key, outcome and not counts[0])
        elif all(counts):  # as often as real iterations did
            scout.effects += 1
            turn = scout.turns[key] = scout.turns.get(key, 0) + 1
            outcome = turn * counts[1] // sum(counts) > (turn - 1) * counts[1] // sum(counts)
            if value.rank >= OUTCOME.rank and self._is_users and not scout.inner and not any(self._leaves):
                scout.choices[key] = outcome
        other = not outcome
        is_open = self._is_users and value.rank >= OUTCOME.rank and any(counts) and not counts[other]
        if is_open and (self._works[other] or not self._leaves[other]):
            scout.flips[key] = other, value.rank
        return outcome

    def _sway(self, scout: Scout, value: Unknown, counts: list[int]) -> None:
        """What is set on a way that is not always taken, such as a count of bad epochs, is as unknown."""
        if (state := (self._site, *map(bool, counts))) in scout.swaying:
            return
        scout.swaying.add(state)
        inside = {id(node) for arm in self._arms for node in source.walk(arm)}
        loops = (node for node in source.walk(self._scope) if isinstance(node, ast.AugAssign | ast.For))
        counters = {source.last_name(node.target) for node in loops if id(node) not in inside}
        for way, arm in enumerate(self._arms):
            for node in source.walk(arm) if counts[not way] or not counts[way] else ():
                is_count = isinstance(node, ast.AugAssign) and isinstance(node.value, ast.Constant)
                if is_count or (isinstance(node, ast.Assign) and _is_simple(node.value)):
                    targets = source.walk([node.target] if isinstance(node, ast.AugAssign) else node.targets)  # type: ignore[attr-defined]
                    stored = (each for each in targets if isinstance(getattr(each, "ctx", None), ast.Store))
                    for name in {*map(source.last_name, stored)} - counters - {""}:
                        scout.swayed.setdefault(name, {})[self._site] = value


def _is_simple(value: ast.expr) -> bool:
    """A flag or a number, rather than a setting that is computed from others."""
    return all(isinstance(each, ast.Constant) for each in getattr(value, "elts", [value])[-1:])


def _fails(last: ast.stmt) -> bool:
    return isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and source.last_name(last.value) in _ENDS_THE_JOB)


def _is_work(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and source.last_name(node) not in _SAYS


def _is_likely(test: ast.expr) -> bool:
    """For code that no real iteration reports on: what was left out is usually there, and of the expected type."""
    match test:
        case ast.Compare(ops=[ast.IsNot()]) | ast.Call(func=ast.Name(id="isinstance")):
            return True
        case ast.BoolOp(op=ast.And(), values=values):
            return all(map(_is_likely, values))
    return False
