"""However a child starts and ends, its events reach the capture."""

import os
import shutil
import subprocess
import sys

import pytest
from support import simulate, write

from whyoom.core.capture.events import Crashed, Ended, Fact, Started
from whyoom.core.capture.reader import read

CHILD = """
    import sys; from whyoom.core.capture.events import Fact
    def report(how):
        sys.modules["whyoom.runtime.process.session"].write(Fact, "child", {"how": how})
    def fail():
        raise KeyError("in a worker")
    if __name__ == "__main__":
        report(sys.argv[1])
"""

PARENT = """
    import multiprocessing, os, signal, subprocess, sys, time
    from child import fail, report

    def command(how):
        return [sys.executable, "child.py", how]

    def forked(how, leave):
        if (pid := os.fork()) == 0:
            report(how)
            leave()
        os.waitpid(pid, 0)

    if __name__ == "__main__":
        report("main")
        for method in ("fork", "forkserver", "spawn"):
            worker = multiprocessing.get_context(method).Process(target=report, args=(method,))
            worker.start()
            worker.join()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.map(report, ["terminated pool"])
        forked("_exit", lambda: os._exit(0))
        forked("killed", lambda: os.kill(os.getpid(), signal.SIGKILL))
        forked("before exec", lambda: os.execve(sys.executable, command("after exec"), {}))
        subprocess.run(command("subprocess"), check=True)
        subprocess.run(command("empty env"), env={}, check=True)
        subprocess.run(command("own path"), env={"PYTHONPATH": "."}, close_fds=False, check=True)
        os.environ.clear()
        subprocess.run(command("cleared"), check=True)
        os.environ["PYTHONPATH"] = "."
        os.system(" ".join(command("system")))
        worker = multiprocessing.get_context("spawn").Process(target=fail)
        worker.start()
        worker.join()
"""


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    write(folder / "child.py", CHILD)
    run = simulate(folder, PARENT, "-o", "run.whyoom")
    return run, list(read(folder / "run.whyoom"))


def children_in(events):
    return {event.data["how"]: pid for pid, event in events if isinstance(event, Fact) and event.kind == "child"}


def test_every_kind_of_child_joins_the_run(family):
    run, events = family
    assert set(children_in(events)) == {
        *("main", "fork", "forkserver", "spawn", "terminated pool", "_exit", "killed", "before exec", "after exec"),
        *("subprocess", "empty env", "own path", "cleared", "system"),
    }, run


def test_each_process_ends_once_and_when_it_died(family):
    _, events = family
    children = children_in(events)
    for how, pid in children.items():
        life = [type(event) for owner, event in events if owner == pid and isinstance(event, Started | Ended)]
        assert life == [Started, Ended] * (2 if "exec" in how else 1), how
    order = [pid for pid, event in events if isinstance(event, Ended)]
    assert order.index(children["killed"]) < order.index(children["main"])


def test_worker_crash_is_recorded_with_its_line(family):
    run, events = family
    [crash] = [event for _, event in events if isinstance(event, Crashed)]
    assert crash.type == "KeyError"
    assert crash.where.endswith("child.py:5")
    assert 'raise KeyError("in a worker")' in run.stderr
    # Python 3.10 puts back the one frame that re-raises.
    assert run.stderr.count(os.path.join("whyoom", "runtime")) == (sys.version_info < (3, 11))


def test_child_in_another_python_runs_and_is_kept_from_writing(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    pythons = [str(tmp_path / "bare/bin/python"), *filter(None, [shutil.which("python3", path=os.defpath)])]
    script = """
        import subprocess, sys
        for python in sys.argv[1:]:
            subprocess.run([python, "-c", "print('alive')"], check=True)
        subprocess.run([sys.argv[1], "-c", "open('model.pt', 'w').close()"], check=True)
    """
    run = simulate(tmp_path, script, args=pythons)
    assert run.stdout.count("alive") == len(pythons), run
    assert run.stderr == ""
    assert not (tmp_path / "model.pt").exists()
