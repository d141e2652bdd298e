"""The change is the one that a colleague would make: the job's own switch, the validation's batch, a shorter cache."""

import subprocess
import sys

import pytest
from support import EXACT, reported, write

HEAD = """
    import argparse, torch
    from torch import nn
    from torch.utils.data import DataLoader
"""
VIEWS = """
    parser = argparse.ArgumentParser()
    parser.add_argument("--data_device", default="cuda")
    parser.add_argument("--resolution", type=int, default=1)
    args = parser.parse_args()
    side = 1024 // args.resolution
    views = [torch.zeros(3, side, side).to(args.data_device) for _ in range(40)]
    model = nn.Conv2d(3, 3, 1).cuda()
    for step in range(6):
        model(views[step].cuda()).mean().backward()
"""
VALIDATION = """
    BATCH = 128
    model = nn.Linear(256, 256).cuda()
    train_loader = DataLoader(torch.zeros(256, 256), BATCH)
    val_loader = DataLoader(torch.zeros(256, 256), BATCH)
    for rows in train_loader:
        model(rows.cuda()).mean().backward()
    model.eval()
    with torch.no_grad():
        for rows in val_loader:
            model(rows.cuda()).repeat(4096, 1).sum()
"""
GENERATION = """
    layers = nn.ModuleList(nn.Linear(256, 512) for _ in range(4)).cuda()
    kept = [torch.zeros(48, 1, 256, device="cuda") for _ in range(8)]
    h = torch.zeros(48, 1, 256, device="cuda")
    with torch.no_grad():
        for _ in range(2000):
            new = [part for layer in layers for part in layer(h).chunk(2, -1)]
            for at in range(8):
                kept[at] = torch.cat([kept[at], new[at]], 1)
"""
LIBRARY = """
    import torch
    from torch import nn

    class Block(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(8, 1024), nn.BatchNorm1d(1024), nn.Tanh(), nn.Linear(1024, 8))

    def main(device="cuda", rows=8192):
        torch.manual_seed(0)
        model = nn.Sequential(*[Block() for _ in range(8)]).to(device)
        for _ in range(2):
            model(torch.randn(rows, 8, device=device)).square().mean().backward()
        print(model[0][0].weight.grad.sum().item(), model[0][1].running_mean.sum().item())
"""


def run(folder, body, command, *options):
    write(folder / "job.py", HEAD + body)
    return reported(command, "--memory", "400MiB", *EXACT, *options, "job.py", cwd=folder)


@pytest.mark.slow
def test_the_jobs_own_switch_comes_first(tmp_path):
    done = run(tmp_path, VIEWS, "fix")
    assert (done.json["fix"]["command"], done.json["fix"]["patch"]) == (["job.py", "--data_device", "cpu"], ""), done


@pytest.mark.slow
def test_the_validation_gets_a_batch_of_its_own(tmp_path):
    done = run(tmp_path, VALIDATION, "simulate")
    (code,) = (each["code"] for each in done.json["findings"][0]["advice"] if each["code"])
    assert code.startswith("val_loader = ") and "BATCH" not in code, done


@pytest.mark.slow
def test_a_cache_is_named_and_can_be_shortened(tmp_path):
    done = run(tmp_path, GENERATION, "fit")
    assert done.json["findings"][0]["cause"] == "kv-cache", done
    assert "edit:job.py:new_tokens" in (each["knob"] for each in done.json["knobs"]), done


@pytest.mark.slow
def test_a_model_inside_an_installed_package_is_recomputed(tmp_path):
    write(tmp_path / "site-packages" / "library.py", LIBRARY)
    path = {"PYTHONPATH": str(tmp_path / "site-packages")}
    write(tmp_path / "job.py", "import sys, library; library.main(*['cpu', 64] * len(sys.argv[1:]))")
    done = reported("fix", "--memory", "400MiB", *EXACT, "--keep-results", "job.py", cwd=tmp_path, env=path)
    command = done.json["fix"]["command"]
    assert command == ["-m", "whyoom.remedies.recompute", "library.Block", "job.py"], done
    plain, changed = (
        subprocess.check_output([sys.executable, *each, "on the CPU"], cwd=tmp_path, env=path)
        for each in (["job.py"], command)
    )
    assert plain == changed
