"""Sets whyoom beside the figures that an H100 gave, job by job or call by call. It needs no GPU."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SIMULATE = [sys.executable, "-m", "whyoom", "simulate", "--full", "--gpu", "h100"]
MIB = 1 << 20


def call_errors(family, count=None):
    """Of the peak over forward and backward, for each stored call. Their seeds follow one another."""
    stored = map(json.loads, (HERE / "h100_calls.jsonl").read_text().splitlines())
    real = [call for call in stored if call["family"] == family][:count]
    command = [*SIMULATE, HERE / "cudnn_calls.py", family, str(real[0]["seed"]), str(len(real))]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    simulated = [json.loads(line) for line in lines if line.startswith('{"family"')]

    def peak(call):
        return max(itertools.accumulate(call["forward"] + call.get("backward", [])))

    # Which attention kernel takes dropout depends on the version of torch.
    pairs = zip(simulated, real, strict=True)
    return [peak(ours) / peak(theirs) - 1 for ours, theirs in pairs if ours.get("kernel") == theirs.get("kernel")]


def calls():
    for family in ("recurrent", "attention"):
        errors = call_errors(family)
        median, within = statistics.median(map(abs, errors)), sum(abs(each) <= 0.05 for each in errors) / len(errors)
        print(f"| {family} | {len(errors)} | {median:.2%} | {within:.0%} | {min(errors):+.1%} to {max(errors):+.1%} |")


def simulated_peaks(name):
    script, *settings = name.split()
    workloads = json.loads((ROOT / "benchmarks/workloads/expected.json").read_text())
    case = workloads.get(script, {})
    command = (
        [ROOT / "benchmarks/workloads" / case["script"], script] if case else [ROOT / f"examples/cases/{script}.py"]
    )
    environment = os.environ | case.get("env", {}) | dict(each.split("=") for each in settings)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        subprocess.run([*SIMULATE, "--json", report, *command], env=environment, capture_output=True)
        return json.loads(report.read_text())["devices"][0]


def peaks():
    errors = {"allocated": [], "reserved": []}
    for name, real in json.loads((HERE / "h100_peaks.json").read_text()).items():
        ours = simulated_peaks(name)
        off = {key: ours[f"peak_{key}"] / real[key] - 1 for key in errors}
        for key in errors:
            errors[key].append(abs(off[key]))
        cells = (f"{real[key] / MIB:,.0f} | {f'{off[key]:+.2%}' if off[key] else 0}" for key in off)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for key, sizes in errors.items():
        within = sum(size <= 0.01 for size in sizes)
        print(f"{within} of {len(sizes)} are within 1% {key}. The median error is {statistics.median(sizes):.2%}.")


if __name__ == "__main__":
    parts = {"calls": calls, "peaks": peaks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    options = parser.parse_args()
    for part in [options.part] if options.part else parts:
        parts[part]()
