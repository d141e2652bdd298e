"""A shortened run answers as `--full` does, on scripts made at random."""

import pytest
from loops import random_jobs
from support import ROOT, reported, write

AT_ONCE = 16
# Each has a large step beside kept or lingering blocks, a table's stage that comes with the next period,
# or a dict with two kinds of key.
HARD = [78, 88, 92, 97, 105, 106]
# The largest step is taken to meet the fullest card, and a chance event to come, which here they do not.
TOO_HIGH = {"seed57.py", "seed108.py", "seed110.py"}
RUNNER = ROOT / "tests/loops/jobs/one_card_each.py"


def simulate(scripts, *options):
    run = reported(
        "simulate",
        "--memory",
        "1500MiB",
        "--gpus",
        len(scripts),
        *options,
        RUNNER,
        *scripts,
        cwd=scripts[0].parent,
        timeout=900,
    )
    assert "Traceback" not in run.stderr, run
    return run.json


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(AT_ONCE), marks=pytest.mark.slow),
        pytest.param(HARD, marks=pytest.mark.slow),
        *(pytest.param(range(n * AT_ONCE, (n + 1) * AT_ONCE), marks=pytest.mark.long) for n in range(1, 8)),
    ],
)
def test_never_a_wrong_fit_and_the_need_within_its_uncertainty(seeds, tmp_path):
    scripts = [write(tmp_path / f"seed{n}.py", random_jobs.script(n)) for n in seeds]
    short, full = simulate(scripts), simulate(scripts, "--full")
    assert not full["doubts"] and any("--full runs every step" in note for note in short["notes"])
    wrong, unknown = [], []
    for script, found, true in zip(scripts, short["devices"], full["devices"], strict=True):
        bounds = [doubt["bound"] for doubt in short["doubts"] if script.name in (doubt["where"] or script.name)]
        if None in bounds:
            unknown.append(script.name)
            continue
        uncertainty = true["uncertainty"] + sum(bounds)  # the run's own counts the other scripts' doubts too
        fits = found["needed"] + uncertainty <= found["capacity"]
        error = true["needed"] - found["needed"]
        if (fits and true["verdict"] == "oom") or (error if script.name in TOO_HIGH else abs(error)) > uncertainty:
            wrong.append((script.name, found["needed"] >> 20, true["needed"] >> 20, uncertainty >> 20))
    print(f"no verdict: {unknown}; too large: {sum(each['verdict'] == 'oom' for each in full['devices'])}")
    assert not wrong
    assert len(unknown) <= 1
