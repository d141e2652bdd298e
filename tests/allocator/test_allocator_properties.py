"""What must hold after any sequence of calls, and worked examples recorded from torch. None of it needs torch."""

import itertools
import random
import subprocess
import sys

import pytest
from allocator_steps import MIB, random_steps

from whyoom.core.allocator import Allocator, Driver, Options, OutOfMemory

CAPACITY = 500 * MIB
SETTINGS = [
    "",
    "max_split_size_mb:32",
    "roundup_power2_divisions:4",
    "expandable_segments:True",
    "expandable_segments:True,large_segment_size_mb:11",
]
each_setting = pytest.mark.parametrize("settings", SETTINGS)


def make(settings="", capacity=CAPACITY):
    return Allocator(Driver(capacity), Options.parse(settings))


def failure_of(allocator, size, stream=0):
    with pytest.raises(OutOfMemory) as caught:
        allocator.malloc(size, stream)
    return caught.value


def churn(allocator, seed, on_failure=lambda failure, size, stream: None):
    """Play random steps, and yield the live blocks after each."""
    live = {}
    for action, *arguments in random_steps(seed, CAPACITY, count=250, streams=2):
        if action == "malloc":
            name, size, stream = arguments
            try:
                live[name] = allocator.malloc(size, stream)
            except OutOfMemory as failure:
                if block := on_failure(failure, size, stream):
                    live[name] = block
        elif action != "free":
            getattr(allocator, action)()
        elif arguments[0] in live:
            allocator.free(live.pop(arguments[0]))
        yield list(live.values())


@each_setting
def test_blocks_never_overlap_and_the_books_balance(settings):
    for seed in range(6):
        allocator = make(settings)
        for live in churn(allocator, seed):
            spans = sorted((block.address, block.address + block.size) for block in live)
            assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
            assert all(b.address > 0 and b.address % 512 == 0 and b.size >= b.requested > 0 for b in live)
            assert allocator.allocated == sum(block.size for block in live) <= allocator.peak_allocated
            assert allocator.reserved == sum(block.size for blocks in allocator.segments() for block in blocks)
            assert allocator.allocated <= allocator.reserved == allocator.driver.used <= CAPACITY


@each_setting
def test_the_shortfall_is_just_enough(settings):
    failures = []

    def grow(failure, size, stream):
        failures.append(failure)
        allocator.driver.capacity += failure.shortfall - 1
        assert failure_of(allocator, size, stream).shortfall == 1
        allocator.driver.capacity += 1
        return allocator.malloc(size, stream)

    for seed in range(20):
        allocator = make(settings, capacity=CAPACITY // 4)
        list(churn(allocator, seed, grow))
    assert len(failures) > 50
    assert not any(failure.capped for failure in failures)


@each_setting
def test_a_driver_that_grows_when_asked_never_fails(settings):
    class Growing(Driver):
        def take(self, size):
            self.capacity = max(self.capacity, self.used + size)
            return super().take(size)

    allocator = Allocator(Growing(0), Options.parse(settings))
    list(churn(allocator, 1, lambda failure, *_: pytest.fail(str(failure))))
    assert allocator.driver.capacity == allocator.driver.peak > 0


@each_setting
def test_a_process_that_ends_gives_back_its_share_only(settings):
    driver = Driver(CAPACITY)
    stays, leaves = Allocator(driver), Allocator(driver, Options.parse(settings))
    stays.malloc(30 * MIB)
    *_, live = churn(leaves, 2)
    leaves.release_all()
    for block in live:  # finalizers may still run
        leaves.free(block)
    assert live
    assert (driver.used, leaves.allocated, leaves.reserved, [*leaves.segments()]) == (30 * MIB, 0, 0, [])


def test_a_cap_can_be_passed():
    allocator = make()
    allocator.set_fraction(0.1)
    failure = failure_of(allocator, 59 * MIB)
    assert (failure.capped, failure.limit, failure.requested, failure.shortfall) == (True, 50 * MIB, 60 * MIB, 10 * MIB)
    assert allocator.malloc(59 * MIB, 0, ignore_fraction=True).requested == 59 * MIB
    with pytest.raises(OutOfMemory) as caught:
        allocator.malloc(CAPACITY, 0, ignore_fraction=True)
    assert (caught.value.capped, caught.value.shortfall) == (False, 60 * MIB)


def test_examples_recorded_from_torch():
    assert make().malloc(11 * MIB).size == 12 * MIB
    assert make("roundup_power2_divisions:4").malloc(70_000).size == 81_920
    allocator = make("expandable_segments:True")
    first = allocator.malloc(30 * MIB)
    assert allocator.reserved == 40 * MIB
    allocator.malloc(15 * MIB)
    assert allocator.reserved == 60 * MIB
    allocator.free(first)
    allocator.empty_cache()
    assert allocator.reserved == 40 * MIB


def test_an_empty_request_and_a_bad_fraction_are_refused():
    with pytest.raises(ValueError, match="empty tensor"):
        make().malloc(0)
    with pytest.raises(ValueError, match=r"invalid fraction:1\.5"):
        make().set_fraction(1.5)


def test_any_settings_text_gives_working_options_or_a_value_error():
    keys = ["max_split_size_mb", "roundup_power2_divisions", "large_segment_size_mb", "expandable_segments", "x", ""]
    values = ["0", "4", "64", "-1", "0.5", "True", "", "[", "]", "[]", "[1:2,>:4]", "[>]", "[[:", "٣", "9" * 30]
    rng = random.Random(0)
    accepted = 0
    for _ in range(2000):
        text = ",".join(rng.choice(keys) + rng.choice("::: =") + rng.choice(values) for _ in range(rng.randint(1, 2)))
        try:
            options = Options.parse(text)
        except ValueError:
            continue
        accepted += 1
        assert Allocator(Driver(CAPACITY), options).malloc(70_000).size >= 70_000
    assert 0 < accepted < 2000


def test_an_option_of_a_newer_torch_does_not_hide_the_others():
    assert Options.parse("not_yet_known:[a:1,b:2],expandable_segments:True") == Options(expandable_segments=True)


def test_it_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, whyoom.core.allocator; sys.exit('torch' in sys.modules)"], check=True
    )
