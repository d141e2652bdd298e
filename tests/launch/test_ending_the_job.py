"""However the job ends, no process is left and the capture opens."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import WHYOOM, simulate, wait_until, write

from whyoom.core.capture.events import Ended, Fact, Note, Outcome
from whyoom.core.capture.reader import read
from whyoom.launch import processes

# A child, one in its own session that ignores signals, and an orphan that is not Python.
FAMILY = """
    import os, subprocess, sys, time
    from whyoom.runtime.process import session
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    pids = [
        os.getpid(),
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"], **quiet).pid,
        subprocess.Popen(["sh", "-c", "trap '' INT $0; exec sleep 100", os.environ.get("IGNORE", "HUP")],
                         start_new_session=True, **quiet).pid,
        int(subprocess.check_output("sleep 100 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True)),
    ]
    from whyoom.core.capture.events import Fact; session.write(Fact, "seen", {})
    print(*pids, flush=True)
"""
WAIT = "    time.sleep(100)\n"


def living(line):
    pids = [int(word) for word in line.split()]
    assert len(pids) == 4
    return [pid for pid in pids if processes.is_alive(pid)]


def events_of(folder, kind):
    return [event for _, event in read(folder / "run.whyoom") if isinstance(event, kind)]


@pytest.fixture
def running(tmp_path):
    write(tmp_path / "train.py", FAMILY + WAIT)
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*WHYOOM, "simulate", "-o", "run.whyoom", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as launcher:
        try:
            pids = launcher.stdout.readline()
            assert len(living(pids)) == 4
            yield launcher, pids
        finally:
            launcher.kill()


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_signal_ends_everything_and_still_reports(tmp_path, running, send, number):
    launcher, pids = running
    send(launcher.pid, number)
    assert launcher.wait(30) == 130
    assert not living(pids)
    assert "interrupted" in launcher.stdout.read().lower()
    assert [outcome.reason for outcome in events_of(tmp_path, Outcome)] == ["interrupted"]
    assert "seen" in [fact.kind for fact in events_of(tmp_path, Fact)]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_killing_whyoom_leaves_nothing_but_the_capture(tmp_path, running, send):
    launcher, pids = running
    wait_until(lambda: events_of(tmp_path, Fact))
    send(launcher.pid, signal.SIGKILL)
    wait_until(lambda: not living(pids) and not os.listdir(tmp_path / "tmp"))
    assert not events_of(tmp_path, Outcome)


def test_killing_the_keeper_leaves_nothing(running):
    """The launcher then finds the job by its environment, as is always done on macOS."""
    launcher, pids = running
    [keeper] = psutil.Process(launcher.pid).children()
    keeper.kill()
    assert launcher.wait(30) == 3
    assert not living(pids)


@pytest.mark.parametrize(
    ("reason", "last_lines", "options", "ignore"),
    [
        ("exited", "", [], "HUP"),
        ("stopped", "    session.stop()\n" + WAIT, [], "TERM"),
        ("timed-out", WAIT, ["--max-time", "2"], "HUP"),
    ],
    ids=["exited", "stopped", "timed-out"],
)
def test_outcomes(tmp_path, reason, last_lines, options, ignore):
    run = simulate(tmp_path, FAMILY + last_lines, "-o", "run.whyoom", *options, env={"IGNORE": ignore}, timeout=60)
    assert not living(run.stdout.splitlines()[0])
    assert [outcome.reason for outcome in events_of(tmp_path, Outcome)] == [reason]
    assert len(events_of(tmp_path, Ended)) == 1
    assert not [note for note in events_of(tmp_path, Note) if note.blind]
    assert run.stderr == ""


def test_process_left_on_the_gpu_rules_out_fits(tmp_path):
    script = """
        import os, time
        from whyoom.core.capture.events import Outside
        from whyoom.runtime.process import session
        if os.fork() == 0:
            session.writer().write(Outside(session.writer().now(), 0, "context", 1 << 20, 0, "assumed", 0))
            time.sleep(100)
    """
    run = simulate(tmp_path, script)
    assert run.json["verdict"] == "unknown"
    assert "left a process running" in " ".join(run.stdout.split())


def test_python_interface_spares_the_callers_other_children(tmp_path):
    import whyoom

    handler = signal.getsignal(signal.SIGINT)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        whyoom.simulate([write(tmp_path / "train.py", "pass")])
        bystander.communicate(b"\n")
    assert bystander.returncode == 0
    assert signal.getsignal(signal.SIGINT) is handler
