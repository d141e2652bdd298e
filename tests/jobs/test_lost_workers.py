"""A worker that dies while the script goes on rules out "fits", unless the job itself ended it."""

import pytest
from support import simulate

from whyoom.core.units import MIB

# Written by hand, which spares each case the import of torch.
JOB = """
    import multiprocessing, os, signal, subprocess, sys, time
    from whyoom.core.capture.events import Outside
    from whyoom.runtime.process import ledger
    from whyoom.runtime.process import session

    def use_gpu():
        out = session.writer()
        out.write(Outside(out.now(), 0, "context", 100 << 20, 0, "assumed", 0))
        out.alloc(0, 0, 20 << 20, 0, 0, 0)
        out.flush()
        ledger.publish(0, 120 << 20)

    def work(ready):
        {work}
        ready.set()
        time.sleep(60)

    def kill_from_outside(pid):
        subprocess.run(["sh", "-c", "kill -9 $0", str(pid)], check=True)

    use_gpu()
    fork = multiprocessing.get_context("fork")
    ready = fork.Event()
    worker = fork.Process(target=work, args=(ready,), daemon=True)
    worker.start()
    while worker.is_alive() and not ready.is_set():
        time.sleep(0.01)
    {then}
"""


@pytest.mark.parametrize(
    ("work", "then", "verdict"),
    [
        ("use_gpu()", "worker.kill(); worker.join()", "fits"),
        ("use_gpu()", "worker.kill(); worker.join(); session.end(); os._exit(0)", "fits"),  # both go between two looks
        ("use_gpu()", "pass", "fits"),  # a daemon, which is ended at exit
        ("os.setsid(); use_gpu()", "os.killpg(worker.pid, signal.SIGTERM); worker.join()", "fits"),
        ("raise EOFError", "pass", "fits"),
        ("use_gpu()", "kill_from_outside(worker.pid); worker.join()", "unknown"),
        ("use_gpu(); os.kill(os.getpid(), signal.SIGKILL)", "pass", "unknown"),
        ("pass", "kill_from_outside(worker.pid); worker.join()", "unknown"),
        ("raise ImportError", "pass", "unknown"),
    ],
)
def test_verdict_after_a_worker_goes(tmp_path, work, then, verdict):
    run = simulate(tmp_path, JOB.format(work=work, then=then), "--gpu", "t4")
    assert run.json["verdict"] == verdict, run
    assert run.json["devices"][0]["peak_total"] == (240 if "use_gpu" in work else 120) * MIB
    assert ("before it finished" in " ".join(run.stdout.split())) == (verdict == "unknown")


def test_a_lost_subprocess_is_noticed_by_the_launcher(tmp_path):
    then = "worker.kill(); pid = os.fork() or (use_gpu(), os.abort()); os.waitpid(pid, 0)"
    run = simulate(tmp_path, JOB.format(work="pass", then=then), "--gpu", "t4")
    assert run.json["verdict"] == "unknown", run
