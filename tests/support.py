"""Runs the `whyoom` command as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHYOOM = [sys.executable, "-m", "whyoom"]
EXACT = ("--overhead", "0", "--cudnn-workspace", "none")  # no estimates, as on the null GPU
LASTING_WORKSPACES = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}  # cuBLAS's, as before torch 2.16
EXAMPLE = ROOT / "examples/ppo_camera.py"
# Arguments for the example that give a tenth of its batch, and a short run. It then needs over 1 GiB.
A_TENTH = ("--n-envs", "2", "--n-steps", "500", "--batch-size", "1000", "--total-steps", "1000")


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    json: dict | None = None  # the report, if one was written

    def __repr__(self):  # what a failed assertion shows
        return f"exit {self.status}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"


def whyoom(*arguments, cwd=None, env=None, stdin="", timeout=180, command=WHYOOM):
    """Run `python -m whyoom ARGUMENTS`. `env` adds to the environment."""
    done = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def reported(subcommand, *arguments, **how):
    """As `whyoom`, and with the JSON report, whose file stays out of the script's folder."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        run = whyoom(subcommand, "--json", path, *arguments, **how)
        run.json = json.loads(path.read_text()) if path.exists() else None
    return run


def simulate(folder, script, *options, args=(), name="train.py", **how):
    """Save the text `script` in `folder` and simulate it there: `simulate(tmp_path, "...", "--gpu", "t4")`."""
    write(Path(folder, name), script)
    return reported("simulate", *options, name, *args, cwd=folder, **how)


def write(path, text):
    """Save indented text, so that its first line of code is line 1."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result
