"""Which other cards a run speaks for, and cards of one job that have the same answer."""

from dataclasses import replace

import pytest
from scripted import Job
from support import simulate

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.catalog import gpus, overheads
from whyoom.core.units import GIB, MIB
from whyoom.report.html import render


def run_on(name, size=GIB, *, dtype="float32", op="mm", head=64, in_use=0):
    card, job = replace(gpus.find(name), in_use=in_use), Job()
    job.context(*overheads.context(card))
    job.add(ev.Shape, 999, [1, 8, 128, head], dtype)
    job.add(ev.Alloc, 999, 0, MIB, 0, job.site(op=op), 999)
    job.alloc(size)
    capture = job.capture()
    return analyse(replace(capture, header=replace(capture.header, cards=[card])))


@pytest.mark.parametrize(
    ("ran_on", "how", "named", "left_out"),
    [
        ("a100-80gb", {}, "t4 v100-16gb h100", ""),
        ("a100-80gb", {"size": 20 * GIB}, "rtx3090 v100-32gb", "t4 rtx3080"),
        ("a100-80gb", {"dtype": "bfloat16"}, "rtx3060 h100", "t4 v100-32gb"),
        ("h100", {"dtype": "float8_e4m3fn"}, "l4 b200", "a100-80gb"),
        ("a100-80gb", {"op": "_scaled_dot_product_flash_attention"}, "l4 h100", "t4"),
        ("a100-80gb", {"op": "_scaled_dot_product_flash_attention", "head": 224}, "a30 h100", "l4 rtx5090"),
        ("h100", {"op": "_scaled_dot_product_cudnn_attention"}, "h200", "a100-80gb"),
        ("t4", {"op": "_scaled_dot_product_efficient_attention", "head": 30}, "t4 rtx2080ti", "l4"),
        ("rtx3090", {"size": 10 * GIB, "in_use": 20 * GIB}, "a100-40gb", "rtx3090 rtx4090"),
    ],
)
def test_only_cards_that_the_run_speaks_for(ran_on, how, named, left_out):
    cards = set(run_on(ran_on, **how).fits_on)
    assert cards >= set(named.split())
    assert not cards & set(left_out.split())


def test_each_card_is_judged_as_a_run_on_it_would_be():
    for size in range(23_300 * MIB, 23_900 * MIB, 100 * MIB):
        for card in ("rtx4090", "rtx3090"):
            assert (card in run_on("t4", size).fits_on) == (run_on(card, size).verdict == "fits"), (card, size)
    verdicts = {card.id: card.verdict for card in run_on("a100-80gb", 20 * GIB, dtype="bfloat16").cards}
    assert [verdicts[card] for card in ("rtx3080", "l4", "v100-32gb")] == ["oom", "fits", "unknown"]


def test_a_workspace_that_each_product_gives_back_is_larger_on_an_h100_too():
    def spare(size):
        job = Job()
        job.free(job.alloc(size, "scratch"), job.alloc(GIB))
        capture = job.capture()
        report = analyse(replace(capture, header=replace(capture.header, cards=[gpus.find("a100-80gb")])))
        return next(card.spare for card in report.cards if card.id == "h100")

    assert spare(8_519_680 + 512) - spare(8_519_680) == pytest.approx(32 * MIB - 8_519_680, abs=MIB)


def test_a_card_that_failed_or_that_torch_has_no_kernels_for_is_not_named():
    job = Job()
    job.add(ev.BuiltFor, [75, 80, 90])
    job.alloc(9 * GIB)
    capture, small = job.capture(), replace(gpus.find("rtx4090"), capacity=8 * GIB, spread=0)
    cards = set(analyse(replace(capture, header=replace(capture.header, cards=[small]))).fits_on)
    assert cards >= {"t4", "l4", "h100"} and not cards & {"rtx4090", "v100-16gb", "rtx5090"}


def test_the_table_names_well_known_cards():
    table = str(run_on("t4", 20 * GIB, dtype="bfloat16")).partition("Cards that it fits")[2].splitlines()
    assert [line.split()[0] for line in table[1:5]] == ["l4", "a10g", "a10", "rtx4090"]
    assert "no card that it fits" in str(run_on("t4", 900 * GIB))


def test_cards_with_the_same_answer_are_reported_once():
    job = Job()
    for device, size in enumerate([11, 11, 2, 11]):
        job.pid = 1 + device
        job.alloc(size * GIB, device=device)
    report = job.report(cards=6)
    text, page = str(report), render(report)
    assert len(report.devices) == 6
    assert (text.count("Does not fit"), text.count("Fits on"), text.count("huge-tensor on")) == (1, 2, 1)
    assert all(label in text and label in page for label in ("GPUs 0-1, 3", "GPU 2", "GPUs 4-5"))
    assert page.count('class="panel device"') == 2


def test_the_cards_of_ranks_that_were_not_run_are_left_out():
    job = Job()
    job.alloc(GIB)
    assert [device.index for device in job.report(cards=8, options=["--world", "64"]).devices] == [0]


@pytest.mark.slow
def test_a_named_card_fits_when_it_is_run(tmp_path):
    script = """
        import torch
        layer = torch.nn.TransformerEncoderLayer(1024, 16, batch_first=True).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            layer(torch.randn(128, 2048, 1024, device="cuda")).sum().backward()
    """
    cards = simulate(tmp_path, script, "--gpu", "a100-80gb").json["fits_on"]
    assert "v100-32gb" not in cards
    assert simulate(tmp_path, script, "--gpu", cards[0]).json["verdict"] == "fits"
