"""Sets whyoom's peaks beside those of the bare null GPU or of a real H100, for compiled, quantized and eager jobs.

    python compare.py [--h100] [JOB...]

expected.json has bytes from the null GPU with an H100's shape, with cold compiler caches and then warm ones.
h100.json has whole MiB from an H100 80GB HBM3 (driver 580.178) with warm caches: PyTorch's own peaks, each job in a
process of its own. Both were taken with these packages:

    torch==2.11.0 torchvision==0.26.0 transformers==5.17.0 peft==0.22.0 timm==1.0.32 diffusers==0.43.0
    liger-kernel==0.8.7 bitsandbytes==0.51.0 torch-geometric==2.8.1 accelerate==1.16.0
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SIMULATE = "-m whyoom simulate --full --gpu h100 --overhead 0 --json -"
JOBS = json.loads((HERE / "expected.json").read_text())["jobs"]
H100 = json.loads((HERE / "h100.json").read_text())

parser = argparse.ArgumentParser()
parser.add_argument("--h100", action="store_true")
parser.add_argument("jobs", nargs="*", default=JOBS)
asked = parser.parse_args()
options = [] if asked.h100 else ["--cudnn-workspace", "none"]

for name in asked.jobs:
    job = JOBS[name]
    command = [sys.executable, *SIMULATE.split(), *options, HERE / job["file"], name]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    peaks = {key: report["devices"][0][f"peak_{key}"] for key in ("allocated", "reserved")}
    if asked.h100:
        errors = [f"{key} {peak // 2**20 / H100[name][key] - 1:+.2%}" for key, peak in peaks.items()]
    else:
        errors = [f"{key} {peak / job[key][0] - 1:+.2%}" for key, peak in peaks.items() if job[key]]
    print(f"{name:24} {report['verdict']:8}", *errors or ["no reference"], flush=True)
