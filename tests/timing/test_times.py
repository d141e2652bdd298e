"""Times from captures that are written by hand."""

import json
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from analysis.scripted import Job

from whyoom.analysis import analyse
from whyoom.analysis.replay.work import Work
from whyoom.core.capture import events as ev
from whyoom.core.catalog import gpus, rates
from whyoom.core.units import GIB, format_time
from whyoom.report.json import dumps


def tensor(*dims, dtype="bfloat16"):
    return {"dims": list(dims), "strides": [math.prod(dims[at + 1 :]) for at in range(len(dims))], "dtype": dtype}


def product(m=4096, n=4096, k=4096):
    return "mm", [tensor(m, k), tensor(k, n)], [tensor(m, n)], []


def steps(*calls, count=3, job=None, device=0):
    job = job or Job()
    job.alloc(GIB, device=device)
    for number, call in enumerate(calls):
        job.add(ev.Call, number, *call)
    for _ in range(count):
        job.add(ev.Stretch, 0, [job.site()] * len(calls), list(range(len(calls))))
        job.add(ev.Stepped, 0)
    return job


def report_on(name, job, cards=1, **how):
    capture = job.capture(**how)
    return analyse(replace(capture, header=replace(capture.header, cards=[gpus.find(name)] * cards)))


# The best shapes and their TFLOP/s, from Stas Bekman's ml-engineering. Only the B200's set a constant.
@pytest.mark.parametrize(
    ("card", "shape", "measured"),
    [
        ("a100-80gb", (1024, 10240, 5120), 271.2),
        ("h100", (2048, 2048, 13312), 794.5),
        ("b200", (1792, 16128, 3072), 1745),
    ],
)
def test_the_interval_holds_a_measured_product(card, shape, measured):
    time = report_on(card, steps(product(*shape))).time
    assert time.step_low < 2 * math.prod(shape) / measured / 1e12 < time.step_high <= 2 * time.step_low
    assert time.total == pytest.approx(3 * time.step)


def test_every_card_has_rates_and_is_timed_as_a_run_on_it_would_be():
    assert all(rates.of(card) for card in gpus.known())
    fields = json.loads(dumps(report_on("a100-80gb", steps(product()))))
    totals = {card["id"]: card["total"] for card in fields["cards"]}
    assert set(totals) == {card.id for card in gpus.known()}
    assert totals["a100-80gb"] == fields["time"]["total"]
    assert totals["l4"] == report_on("l4", steps(product())).time.total
    assert totals["b200"] < totals["h100"] < totals["rtx4090"] < totals["rtx3090"] < totals["rtx3060"]


def test_a_job_that_was_not_seen_to_its_end_has_a_step_and_no_total():
    endless = steps(product())
    endless.add(ev.Unending)
    outcomes = ("stopped", None), ("timed-out", None), ("exited", 1), None
    for report in (report_on("l4", endless), *(report_on("l4", steps(product()), outcome=each) for each in outcomes)):
        assert (report.time.total, report.time.low) == (None, None) and report.time.step > 0
        assert not any(card.total for card in report.cards)
        assert "a step" in str(report) and "in all" not in str(report)


def test_kernels_without_a_formula_widen_the_interval_and_at_last_leave_none():
    def time(size):
        return report_on("l4", steps(product(), ("foreign", [tensor(size, dtype="uint8")], [], []))).time

    plain, mixed = time(1), time(GIB // 16)
    assert mixed.high / mixed.low > 1.1 * plain.high / plain.low
    assert time(10 * GIB) is None


def test_small_operators_take_at_least_their_time():
    assert "Takes at least" in str(report_on("l4", steps(product(32, 64, 64))))
    assert "GPU time: " in str(report_on("l4", steps(product(16384, 16384))))


def test_processes_add_up_on_one_card_and_not_on_two():
    def total(device):
        job = steps(product())
        job.pid = 2
        return report_on("l4", steps(product(), job=job, device=device), cards=2).time.total

    assert total(0) == pytest.approx(2 * total(1))


def test_odd_calls_are_no_error():
    rng = random.Random(0)
    names = "mm addmm convolution convolution_backward _scaled_dot_product_flash_attention _cudnn_rnn native_layer_norm"
    for op in [*names.split(), "cudnn_batch_norm", "_foreach_add_", "index_put_", "copy_", "upsample_bilinear2d"] * 10:
        inputs, results = (
            [tensor(*rng.choices((0, 1, 7), k=rng.randrange(5))) for _ in range(rng.randrange(4))] for _ in range(2)
        )
        assert report_on("l4", steps(product(), (op, inputs, results, []))).time.total > 0


def test_repeats_count_as_if_they_were_written_out():
    for seed in range(50):
        rng, work, written = random.Random(seed), Work(), []
        for position in range(30):
            if position > 1 and rng.random() < 0.3:
                start, end = sorted(rng.sample(range(position + 1), 2))
                work.add(ev.Repeated(0, start, end, times := rng.randrange(1, 4)))
                written.append(sum(written[start:end] * times, Counter()))
            else:
                work.add(ev.Call(0, number := rng.randrange(5), *product()))
                work.add(ev.Stretch(0, number, [0], [number]))
                written.append(Counter([(0, number)]))
        start, end = sorted(rng.sample(range(31), 2))
        assert work.between() == sum(written, Counter())
        assert work.between(start, end) == sum(written[start:end], Counter())


def test_times_in_words():
    assert format_time(0.00814, 0.0123) == "8.1 to 12 ms"
    assert [format_time(each) for each in (1.04, 100, 7300, 2e8)] == ["1 s", "1.7 min", "2 h", "2,300 days"]
