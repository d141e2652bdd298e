"""Processor time to answer the jobs in late/, whose peak comes late or never, beside that of a job of one line.

Usage: python benchmarks/late_peaks.py [NAME...]
"""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LATE = Path(__file__).parent / "late"
RIGHT = {"fails": "oom", "fits": "fits", "crashes": "unknown"}


def options_of(script):
    found = re.search(r"^# options: (.*)", Path(script).read_text(), re.MULTILINE)
    return found[1].split() if found else ["--gpu", "t4"]


def simulate(script, folder):
    report, before = Path(folder, "report.json"), sum(os.times()[2:4])
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "whyoom", "simulate", *options_of(script), "--json", report, script]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return json.loads(report.read_text()), sum(os.times()[2:4]) - before


def main():
    times = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "baseline.py").write_text("import torch; torch.optim.SGD([torch.ones(1).cuda()]).step()")
        print(f"{'baseline':58}{simulate(Path(folder, 'baseline.py'), folder)[1]:6.1f} s")
        for script in sorted(LATE.glob("*/*.py")):
            if not sys.argv[1:] or script.stem in sys.argv:
                report, seconds = simulate(script, folder)
                times.append(seconds)
                verdict, needed = report["verdict"], report["devices"][0]["needed"] / 2**30
                mark = "" if verdict == RIGHT[script.parent.name] else "  WRONG"
                print(f"{script.relative_to(LATE)!s:36}{verdict:9}{needed:9.2f} GiB{seconds:6.1f} s{mark}", flush=True)
    print(f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    print(f"most RAM in one process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
