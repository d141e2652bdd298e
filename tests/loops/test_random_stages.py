"""A shortened loop runs the largest step that plain Python does, however the job spells its way there."""

import re

import pytest
from loops import random_stages
from support import ROOT, reported, write

FORMS = len(random_stages.ROWS)


@pytest.mark.parametrize(
    "batch", [pytest.param(n, marks=pytest.mark.long if n else pytest.mark.slow) for n in range(4)]
)
def test_the_largest_step_is_run(batch, tmp_path):
    seeds = range(batch * FORMS, (batch + 1) * FORMS)
    scripts = {f"{'heavy' if (n + batch) % 2 else 'light'}{n}": random_stages.script(n) for n in seeds}
    for name, text in scripts.items():
        write(tmp_path / f"{name}.py", text)
    runner = ROOT / "tests/loops/jobs/most_rows.py"
    run = reported("simulate", "--gpu", "a100-80gb", runner, *scripts, cwd=tmp_path, timeout=900)
    found = {name: int(rows) for name, rows in re.findall(r"^(\w+): (\d+) rows", run.stdout, re.MULTILINE)}
    assert found == pytest.approx({name: random_stages.most_rows(text) for name, text in scripts.items()}, rel=0.02)
    assert any("--full runs every step" in note for note in run.json["notes"])
