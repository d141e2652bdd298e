"""The simulated device, from inside: pytest itself runs as the script, on the checks in `inside`."""

from pathlib import Path

from support import EXACT, LASTING_WORKSPACES, reported

INSIDE = Path(__file__).parent / "inside"


def test_checks_inside_a_simulation():
    checks = sorted(INSIDE.glob("check_*.py"))
    options = ("--full", "--gpu", "rtx3080", *EXACT, "-m", "pytest", "-qp", "no:cacheprovider")
    run = reported("simulate", *options, *checks, env=LASTING_WORKSPACES, timeout=400)
    assert " passed" in run.stdout and " failed" not in run.stdout, run
    assert run.json["ending"] == "finished", run
    assert {doubt["kind"] for doubt in run.json["doubts"]} <= {"compiled", "workspace"}, run
