"""Each kind of patch that keeps results: it is found, git applies it, and on the CPU the gradients are the same."""

import runpy
import subprocess
import textwrap

import pytest
import torch
from support import EXACT, reported, whyoom, write

HEAD = """
import os
import torch
from torch import nn

torch.manual_seed(0)
device, scale = ("cpu", 1) if "ON_CPU" in os.environ else ("cuda", 256)
"""
# Each is too much for 1000 MiB as it stands. With it is what its patch must hold.
JOBS = {
    "chunk": (
        "whyoom.chunked(model, ",
        """
        model = nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 1)).to(device)
        rows = torch.randn(300 * scale, 8, device=device)
        for _ in range(2):
            model(rows).square().mean().backward()
        """,
    ),
    "second dimension": (
        ", dim=1)",
        """
        def main():
            nets = {"critic": nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 1)).to(device)}
            for _ in range(2):
                nets["critic"](torch.randn(1, 300 * scale, 8, device=device)).softmax(1)[0, 0].backward()
            return nets["critic"]
        model = main()
        """,
    ),
    "checkpoint": (
        "whyoom.checkpointed(module)",
        """
        def block():
            return nn.Sequential(nn.Linear(8, 1024), nn.BatchNorm1d(1024), nn.Tanh(), nn.Linear(1024, 8))
        model = nn.Sequential(*[block() for _ in range(8)]).to(device)
        for _ in range(2):
            model(torch.randn(64 * scale, 8, device=device)).square().mean().backward()
        """,
    ),
    "no_grad": (
        "with torch.no_grad():",
        """
        model = nn.Sequential(*[layer for _ in range(40) for layer in (nn.Linear(256, 256), nn.Tanh())]).to(device)
        def loss_of(rows):
            return model(torch.randn(rows, 256, device=device)).square().mean()
        for _ in range(2):
            model.train()
            loss_of(64).backward()
            model.eval()
            score = loss_of(128 * scale).item()
        """,
    ),
    "one loop for both modes": (
        "set_grad_enabled(model.training)",
        """
        model = nn.Sequential(*[layer for _ in range(40) for layer in (nn.Linear(256, 256), nn.Tanh())]).to(device)
        for _ in range(2):
            for training in (True, False):
                model.train(training)
                loss = model(torch.randn(64 if training else 128 * scale, 256, device=device)).square().mean()
                if training:
                    loss.backward()
        """,
    ),
    "detach": (
        ".detach()",
        """
        model = nn.ModuleDict({name: nn.Sequential(nn.Linear(8, 512), nn.Tanh(), nn.Linear(512, 1)) for name in "ab"})
        model.to(device)
        errors = []
        for _ in range(60):
            rows = torch.randn(64 * scale, 8, device=device)
            loss, error = model.a(rows).mean(), model.b(rows).abs().mean()
            loss.backward()
            errors.append(error)
        """,
    ),
    "in place": (
        ".mul_(0.5)",
        """
        model = nn.Linear(1, 1).to(device)
        def affinity(points):
            pairs = points @ points.T
            pairs = pairs.view(1, *pairs.shape)
            return pairs * 0.5
        for _ in range(2):
            model(affinity(torch.randn(50 * scale, 8, device=device)).sum(2).T).mean().backward()
        """,
    ),
    "del": (
        "del table",
        """
        table = torch.ones(600 * scale, 1024, device=device)
        mean = table.mean(0)
        model = nn.Linear(1024, 200 * scale).to(device)
        for _ in range(5):
            model(mean).sum().backward()
        """,
    ),
    "map_location": (
        'map_location="cpu"',
        """
        model = nn.Sequential(*[nn.Linear(16 * scale, 16 * scale) for _ in range(6)])
        torch.save(model.state_dict(), "weights.pt")
        saved = torch.load("weights.pt", map_location=device)
        model.to(device).load_state_dict(saved)
        for _ in range(5):
            model.zero_grad()
            model(torch.ones(2, 16 * scale, device=device)).sum().backward()
        print(len(saved))
        """,
    ),
    "data on the host": (
        "[step].to(device)",
        """
        model = nn.Linear(1024, 1).to(device)
        frames = torch.ones(80, 16 * scale, 1024, device=device)
        for step in range(6):
            frames[step] = step
            frames[step].mul_(2)
            frames[step][0] = 5
            model(frames[step]).square().mean().backward()
        """,
    ),
    "container on the host": (
        ".cpu()",
        """
        model, encoder = nn.Linear(1024, 1).to(device), nn.Linear(4, 1024).to(device).requires_grad_(False)
        seen = []
        for step in range(80):
            features = encoder(torch.randn(16 * scale, 4, device=device))
            seen.append(features)
            model(seen[step // 2].to(device)).square().mean().backward()
        """,
    ),
    "argmax": (
        ".argmax(1))",
        """
        model, scores = nn.Linear(4, 1024).to(device), []
        with torch.no_grad():
            for step in range(40):
                scores.append(model(torch.randn(16 * scale, 4, device=device)))
        joined = torch.cat(scores)
        guessed = torch.argmax(joined, dim=1)
        model(guessed[:4].float()).sum().backward()
        """,
    ),
    "fused": (
        "fused=True",
        """
        model = nn.Sequential(*[nn.Linear(8 * scale, 8 * scale) for _ in range(13)]).to(device)
        optimizer = torch.optim.Adam(model.parameters(), 1e-4)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(2, 8 * scale, device=device)).square().sum().backward()
            optimizer.step()
        """,
    ),
    "accumulation": (
        "BATCH, ACCUMULATE = 16, 4",
        """
        BATCH, ACCUMULATE = 64, 1
        model = nn.Linear(8, 2048).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step, part in enumerate(torch.randn(256, 3 * scale, 8).split(BATCH)):
            if step % ACCUMULATE == 0:
                optimizer.zero_grad()
            loss = model(part.to(device)).square().mean() / ACCUMULATE
            loss.backward()
            if (step + 1) % ACCUMULATE == 0:
                optimizer.step()
        """,
    ),
}


def gradients(path):
    return {name: weight.grad for name, weight in runpy.run_path(str(path))["model"].named_parameters()}


def fix(folder, *job, **how):
    return reported("fix", "--memory", "1000MiB", *EXACT, "--keep-results", *job, cwd=folder, **how)


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "chunk")) for kind in JOBS])
def test_a_patch_keeps_the_gradients(kind, tmp_path, monkeypatch):
    expected, body = JOBS[kind]
    script = write(tmp_path / "train.py", HEAD + textwrap.dedent(body))
    text = script.read_text()
    done = fix(tmp_path, "--patch", "fix.patch", "train.py")
    found = done.json["fix"]
    assert done.status == 0 and expected in found["patch"] and len(found["tried"]) <= 2, done
    assert not found["changes_results"] and found["needed"] < 1000 * 2**20 < found["before"]["needed"]
    assert script.read_text() == text and (found["command"], found["environment"]) == (["train.py"], {})

    with monkeypatch.context() as on_cpu:
        on_cpu.setenv("ON_CPU", "1")
        on_cpu.chdir(tmp_path)
        before = gradients(script)
        subprocess.run(["git", "apply", "fix.patch"], check=True)
        torch.testing.assert_close(gradients(script), before, rtol=1e-4, atol=1e-5)
    if kind == "checkpoint":  # the files themselves, and not the copies that the job was shown
        again = reported("simulate", "--memory", "1000MiB", *EXACT, "train.py", cwd=tmp_path).json
        assert (again["verdict"], again["devices"][0]["needed"]) == ("fits", found["needed"])


@pytest.mark.slow
@pytest.mark.parametrize("guard", ["ptrace"])
def test_the_copies_are_run_under_each_guard(guard, tmp_path):
    files = {"train.py": "import sizes\n" + HEAD + textwrap.dedent(JOBS["chunk"][1]), "sizes.py": ""}
    for name, text in files.items():
        write(tmp_path / name, text)
    done = fix(tmp_path, "train.py", env={"WHYOOM_GUARD": guard})
    assert done.status == 0 and "whyoom.chunked" in done.stdout, done
    assert (tmp_path / "train.py").read_text() == files["train.py"]


@pytest.mark.slow
def test_rows_that_depend_on_each_other_are_not_sliced(tmp_path):
    body = """
        BATCH = 65536
        model = nn.Sequential(nn.Linear(8, 2048), nn.Softmax(0), nn.Linear(2048, 1)).to(device)
        for _ in range(2):
            model(torch.randn(BATCH, 8, device=device)).square().mean().backward()
        """
    write(tmp_path / "train.py", HEAD + textwrap.dedent(body))
    done = fix(tmp_path, "--patch", "fix.patch", "train.py")
    assert done.status == 1 and not done.json["fix"]["changes"] and not (tmp_path / "fix.patch").read_text(), done
    assert "No change that keeps results" in done.stdout and "Lower BATCH" in done.stdout, done
    assert "Why: activations" in done.stdout and "chunk" not in done.stdout, done


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--allow-writes"], "Leave out"), (["--patch", "a.py"], "is the input"), (["--patch=-", "--json=-"], "both")],
)
def test_wrong_calls(tmp_path, flags, said):
    write(tmp_path / "a.py", "")
    done = whyoom("fix", *flags, "a.py", cwd=tmp_path)
    assert done.status == 2 and said in done.stderr, done


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [("import torch; torch.ones(1).cuda()", 0, "No change is needed"), ("1 / 0", 3, "no verdict")],
)
def test_with_nothing_to_fix(tmp_path, script, status, said):
    write(tmp_path / "a.py", script)
    done = fix(tmp_path, "a.py")
    assert (done.status, done.json["fix"]["tried"]) == (status, []) and said in done.stdout, done
