"""Set whyoom's peaks beside the null GPU's and the published ones.

With names, only those workloads run. It needs torchvision, transformers and timm, and exits with 1 if a workload is off
by more than 1% allocated or 3% reserved. expected.json names the file that each published figure comes from.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
EXPECTED = HERE / "expected.json"
NULL_GPUS = {"t4": (75, 40), "a100-80gb": (80, 108), "rtx3090": (86, 82), "h100": (90, 132)}
TOLERANCE = {"allocated": 0.01, "reserved": 0.03}
MIB = 1 << 20


def peaks(launcher, name, case, env):
    command = [sys.executable, *launcher, str(HERE / case["script"]), name]
    run = subprocess.run(command, env={**env, **case.get("env", {})}, capture_output=True, text=True)
    found = re.search(r"^PEAK (.*)", run.stdout, re.MULTILINE)
    if not found:
        raise RuntimeError(f"{name} did not finish:\n{run.stderr[-3000:]}")
    return json.loads(found[1])


def on_null_gpu(name, case):
    sys.path.insert(0, str(ROOT / "tests"))
    import nullgpu

    arch, sms = NULL_GPUS[case["gpu"]]
    return peaks([], name, case, nullgpu.environment(mib=case["mib"], arch=arch, sms=sms))


def simulated(name, case):
    """Without the estimates for the context and cuDNN's workspace, since the null GPU has neither."""
    card = ["--gpu", case["gpu"], "--memory", f"{case['mib']}MiB"]
    exact = ["--overhead", "0", "--cudnn-workspace", "none"]
    return peaks(["-m", "whyoom", "simulate", "--full", *card, *exact], name, case, os.environ)


def errors(case, found):
    return {key: found[key] / case["null_gpu"][key] - 1 for key in TOLERANCE}


def is_within(case, found):
    return all(abs(error) <= TOLERANCE[key] for key, error in errors(case, found).items())


def percent(error):
    return f"{error:+.2%}" if abs(error) >= 5e-5 else "<0.01%" if error else "0"


def null_row(name, case, found):
    off = errors(case, found)
    cells = [f"{case['null_gpu'][key] / MIB:,.0f} | {found[key] / MIB:,.0f} | {percent(off[key])}" for key in TOLERANCE]
    return f"| {name} | {case['gpu']} | {' | '.join(cells)} |"


def real_row(name, case, found):
    real = case["real_gpu"]
    key = next(key for key in (*TOLERANCE, "nvml_used") if key in real)
    ours, null = (side["reserved" if key == "nvml_used" else key] for side in (found, case["null_gpu"]))
    repository = real["source"].partition(":")[0]
    figures = f"{real[key] / MIB:,.0f} | {percent(null / real[key] - 1)} | {percent(ours / real[key] - 1)}"
    return (
        f"| [{name}](https://{repository}) | {real['torch']} | {key.replace('nvml_used', 'nvidia-smi')} | {figures} |"
    )


def summary(cases, found):
    sizes = [abs(errors(cases[name], figures)["allocated"]) for name, figures in found.items()]
    passed = sum(is_within(cases[name], figures) for name, figures in found.items())
    return (
        f"{passed} of {len(found)} are within 1% allocated and 3% reserved. The error in peak allocated is "
        f"{statistics.median(sizes):.2%} at the median and {max(sizes):.2%} at worst."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refresh", action="store_true", help="first measure the references again on the null GPU")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    cases, found = json.loads(EXPECTED.read_text()), {}
    if unknown := set(options.names) - set(cases):
        parser.error(f"no workload is called {min(unknown)}; they are {', '.join(cases)}")
    print("| Workload | Card | Allocated, MiB: null GPU | whyoom | Error | Reserved: null GPU | whyoom | Error |")
    for name in options.names or cases:
        if options.refresh:
            cases[name]["null_gpu"] = on_null_gpu(name, cases[name])
            EXPECTED.write_text(json.dumps(cases, indent=1) + "\n")
        found[name] = simulated(name, cases[name])
        print(null_row(name, cases[name], found[name]), flush=True)
    print(summary(cases, found))
    if published := [real_row(name, cases[name], found[name]) for name in found if "real_gpu" in cases[name]]:
        print("\n| Published | torch | Figure | Real GPU, MiB | Error: null GPU | whyoom |", *published, sep="\n")
    return not all(is_within(cases[name], figures) for name, figures in found.items())


if __name__ == "__main__":
    sys.exit(main())
