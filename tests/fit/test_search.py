"""The search for the largest value, on made-up memory curves whose answer is known by trying every value."""

import math
import random

import pytest

from whyoom.fixing.search import MOST_RUNS, Point, Reversed, Search, suitable


def search(load, start, fixed=0.03, kind=Search, **limits):
    found = kind(**limits)
    value = start
    while value is not None:
        found.points.append(Point(value, load(value), load(value) <= 1))
        value = found.next_value(fixed)
    assert len({point.value for point in found.points}) == len(found.points) <= MOST_RUNS
    return found


def curve(kind, edge, floor):
    return {
        "linear": lambda value: floor + (1 - floor) * value / edge,
        "quadratic": lambda value: floor + (1 - floor) * (value / edge) ** 2,
        "floor": lambda value: max(floor, value / edge),
        "steps": lambda value: 1 - (1 - floor) * (40 - math.ceil(value / edge * 40)) / 40,
        "jump": lambda value: (floor + (1 - floor) * value / edge) * (0.95 if value <= edge else 1.2),
    }[kind]


@pytest.mark.parametrize("kind", ["linear", "quadratic", "floor", "steps", "jump"])
def test_ends_within_a_twentieth_of_the_first_failure(kind):
    draw, short = random.Random(kind), 0
    for _ in range(300):
        edge, floor = 10 ** draw.uniform(0.5, 4.5), draw.uniform(0.02, 0.7)
        load, start = curve(kind, edge, floor), max(1, round(edge * 10 ** draw.uniform(-1, 1)))
        best = search(load, start).best
        assert best is not None and load(best.value) <= 1, (edge, floor, start)
        short += best.value < min(0.95 * (int(edge) + 1), int(edge))
    # Eight runs cannot always find a cliff from ten times too far away. The report then says so.
    assert short <= {"jump": 20, "quadratic": 4}.get(kind, 0)


def test_a_success_above_a_failure_is_not_trusted():
    found = Search()
    found.points += [Point(100, 0.9, True), Point(120, 1.1, False), Point(130, 0.99, True)]
    assert found.best.value == 100


def test_gives_up_soon_on_a_knob_that_does_nothing():
    assert search(lambda value: 1.5, 1000).is_flat
    assert [point.value for point in search(lambda value: 2 + value / 1e6, 1000).points][-1] == 1
    assert len(search(lambda value: 0.5, 64).points) <= 4


def test_stays_within_the_limits():
    assert search(lambda value: value / 1e6, 64, maximum=2048).best.value == 2048
    assert search(lambda value: 2 + value, 64, minimum=2).failure.value == 2


def test_suitable_values():
    assert suitable(7711, 60_000) == 7500
    assert suitable(100, 211) is None
    assert suitable(351, None) == 320


def test_where_more_needs_less():
    draw = random.Random(0)
    for _ in range(300):
        edge, floor = 10 ** draw.uniform(0.1, 3), draw.uniform(0.02, 0.7)
        best = search(
            lambda value, e=edge, f=floor: f + (1 - f) * e / value, draw.choice([1, 4, 32]), kind=Reversed
        ).best
        assert edge <= best.value <= max(math.ceil(edge), 1.05 * edge + 1), (edge, floor)
