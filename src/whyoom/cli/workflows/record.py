"""From a script to a report, on the real GPU."""

import json
import os
import shlex
import subprocess
import sys

from whyoom import core
from whyoom.cli.workflows import running
from whyoom.cli.workflows.options import Options
from whyoom.core.capture.events import Card, Header
from whyoom.core.errors import WhyoomError
from whyoom.launch import commands

_SURVEY_SECONDS = 300  # importing torch from a cold network drive


def run(argv: list[str], options: Options) -> running.Result:
    running.check(argv, options)
    found, uuids = header(argv, options)
    return running.run(found, options, mode="record", uuids=uuids)


def header(argv: list[str], options: Options) -> tuple[Header, list[str]]:
    try:
        cards, uuids = _survey()
    except WhyoomError as problem:
        script = shlex.join(argv) if argv and (argv[0] == "-m" or _is_a_job(argv[0])) else "SCRIPT"
        raise WhyoomError(
            f"There is no GPU to record: {problem}. Use a simulated one: whyoom simulate {script}"
        ) from None
    return running.header("record", argv, cards, options), uuids


def _is_a_job(name: str) -> bool:
    return os.path.isfile(name) or commands.find_program(name) is not None


def _survey() -> tuple[list[Card], list[str]]:
    """Every card, since the script may choose its own. Asked in another process, so that this one starts no CUDA."""
    environment = dict(os.environ)
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.startswith("-")):
        raise WhyoomError("CUDA_VISIBLE_DEVICES hides them all")
    if "MIG" not in (visible or ""):
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    path = [*sys.path, os.path.dirname(core.PACKAGE)]
    module = "whyoom.runtime.observe.recorder.cards"
    program = f"import sys; sys.path[:] = {list(map(str, path))!r}; import {module} as c; c.main()"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SURVEY_SECONDS,
        )
        answer = json.loads(done.stdout.rpartition(b"\ncards: ")[2].partition(b"\n")[0])
    except (OSError, subprocess.TimeoutExpired, ValueError):
        raise WhyoomError("torch crashed or hung when asked for its devices") from None
    if "problem" in answer:
        raise WhyoomError(answer["problem"])
    return [Card(**card | {"capability": tuple(card["capability"])}) for card in answer["cards"]], answer["uuids"]
