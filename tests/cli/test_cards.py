"""Choosing the card, and the other options that reach the job."""

import json
import os

import pytest
from support import simulate, write

import whyoom
from whyoom.cli import main
from whyoom.core.capture.reader import read
from whyoom.core.catalog import gpus, overheads

MIB, GIB = 1 << 20, 1 << 30


@pytest.mark.parametrize("name", ["rtx3080", "RTX 3080", "3080", "rtx-3080", " NVIDIA GeForce RTX 3080 ", "RTX_3080"])
def test_any_spelling_finds_the_card(name):
    assert gpus.find(name).capacity == 9872 * MIB


@pytest.mark.parametrize(
    ("name", "offered"),
    [("P40", None), ("p4", None), ("RTX A2000", None), ("a4500", None), ("rxt4090", "rtx4090"), ("h100x", "h100")],
)
def test_another_model_is_not_offered_as_a_spelling(name, offered):
    with pytest.raises(whyoom.WhyoomError) as error:
        gpus.find(name)
    assert f"mean {offered}?" in str(error.value) if offered else "mean" not in str(error.value)


def test_no_name_belongs_to_two_cards():
    for card in gpus.known():
        assert gpus.find(card.id) == card
        if sum(other.name == card.name for other in gpus.known()) == 1:
            assert gpus.find(card.name) == card


def smi(folder, monkeypatch, *lines):
    write(folder / "nvidia-smi", "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_name_sold_in_two_sizes_is_asked_about_unless_the_card_is_here(tmp_path, monkeypatch):
    smi(tmp_path, monkeypatch)
    with pytest.raises(whyoom.WhyoomError, match="rtx4060ti-8gb or rtx4060ti-16gb"):
        gpus.find("4060 Ti")
    smi(tmp_path, monkeypatch, "NVIDIA GeForce RTX 4060 Ti, 8188, 382, 8.9, GPU-a")
    assert gpus.find("4060 Ti").id == gpus.local().id == "rtx4060ti-8gb"


@pytest.mark.parametrize(
    ("visible", "expected"), [("0", "t4"), ("1,0", "l4"), ("GPU-b", "l4"), ("2", "gb10"), ("3", None), ("", None)]
)
def test_default_card_is_the_first_visible_one(tmp_path, monkeypatch, visible, expected):
    cards = "Tesla T4, 15360, 451, 7.5, GPU-aa", "NVIDIA L4, 23034, 475, 8.9, GPU-bb"
    smi(tmp_path, monkeypatch, *cards, "NVIDIA GB10, [N/A], [N/A], 12.1, GPU-cc")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    card = gpus.local()
    assert (card and card.id) == expected


def test_default_card_may_be_a_slice(tmp_path, monkeypatch):
    slices = "  MIG 3g.40gb     Device  0: (UUID: MIG-aa)", "  MIG 1g.10gb     Device  1: (UUID: MIG-bb)"
    smi(tmp_path, monkeypatch, "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-a)", *slices)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-bb")
    assert gpus.local().id == "a100-1g.10gb"


@pytest.mark.parametrize(
    ("name", "reported_mib"),
    [("rtx4060", 115), ("t4", 135), ("l4", 235), ("rtx4090", 495), ("a100", 501), ("rtx5090", 618), ("6000ada", 426)],
)
def test_context_estimate_covers_real_reports(name, reported_mib):
    size, uncertainty = overheads.context(gpus.find(name))
    assert abs(size - reported_mib * MIB) <= uncertainty


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("echo 'NVIDIA GeForce RTX 3090, 24576, 322, 8.6'", ("rtx3090", 24254 * MIB, (8, 6))),
        ("echo 'NVIDIA RTX A2000, 6138, [N/A], 8.6'", (None, 6138 * MIB, (8, 6))),
        ("echo 'No devices were found'", None),
        ("exit 9", None),
    ],
)
def test_local_card(tmp_path, monkeypatch, answer, expected):
    write(tmp_path / "nvidia-smi", f"#!/bin/sh\n{answer}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    card = gpus.local()
    assert (card and (card.id, card.capacity, card.capability)) == expected


def test_gpus_lists_the_same_cards_in_both_forms(capsys):
    assert main(["gpus", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["gpus"]
    assert main(["gpus"]) == 0
    rows = capsys.readouterr().out.splitlines()
    assert [row.split()[0] for row in rows[1 : len(listed) + 1]] == [card["id"] for card in listed]
    assert "9.64 GiB" in next(row for row in rows if row.startswith("rtx3080"))
    assert max(map(len, rows)) <= 80


def test_flags_reach_the_job_and_the_capture(tmp_path):
    flags = "--gpu t4 --gpus 2 --memory 8GiB --overhead 300MiB --in-use 1GiB --cudnn-workspace none --ram 16GiB"
    flags += " --full --raise-oom --allow-writes"
    script = "import os; open('settings', 'w').write(os.environ['WHYOOM_RUN'])"
    write(tmp_path / "run.whyoom", "to be replaced")
    simulate(tmp_path, script, *flags.split(), "-f", "-o", "run.whyoom")
    header = read(tmp_path / "run.whyoom").header
    assert [(card.id, card.capacity, card.in_use) for card in header.cards] == [("t4", 8 * GIB, GIB)] * 2
    assert (header.ram, header.options) == (16 * GIB, flags.split())
    settings = json.loads((tmp_path / "settings").read_text())
    expected = {"context": 300 * MIB, "context_uncertainty": 0, "cudnn_workspace": False, "raise_oom": True}
    assert expected.items() <= settings.items()
    assert not os.path.exists(settings["folder"])


def test_default_card_is_marked_as_not_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    report = whyoom.simulate(write(tmp_path / "train.py", "pass"), output=tmp_path / "run.whyoom")
    header = read(tmp_path / "run.whyoom").header
    assert (header.cards[0].id, header.card_was_chosen) == ("a100-80gb", False)
    assert whyoom.explain(tmp_path / "run.whyoom") == report


def test_of_two_kinds_of_waste_that_must_both_go_the_larger_is_the_cause(tmp_path):
    script = """
        import torch
        from torch import nn
        net = nn.Sequential(*[nn.Sequential(nn.Linear(1024, 1024), nn.Tanh()) for _ in range(12)])
        net.cuda().eval()(torch.empty(40_000, 1024, device="cuda"))
    """
    run = simulate(tmp_path, script, "--memory", "1GiB", "--in-use", "600MiB", "--overhead", "0")
    assert run.json["findings"][0]["cause"] == "unneeded-autograd", run


def test_choice_among_real_cards_does_not_hide_the_simulated_one(tmp_path):
    script = """
        import os
        print("visible", os.environ.get("CUDA_VISIBLE_DEVICES"))
        os.environ["CUDA_VISIBLE_DEVICES"] = "3"
        import torch
        torch.ones(1, device="cuda" if torch.cuda.is_available() else "cpu")
    """
    run = simulate(tmp_path, script, "--gpu", "t4", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "visible None" in run.stdout
    assert run.status == 3 and "--gpus 4" in run.json["doubts"][0]["next"], run
