"""Sets whyoom's peaks beside those of the bare null GPU, for compiled, quantized and eager jobs.

    python compare.py [JOB...]

expected.json was taken on the null GPU with an H100's shape, cold compiler caches first, and these packages:

    torch==2.11.0 torchvision==0.26.0 transformers==5.17.0 peft==0.22.0 timm==1.0.32 diffusers==0.43.0
    liger-kernel==0.8.7 bitsandbytes==0.51.0 torch-geometric==2.8.1 accelerate==1.16.0
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SIMULATE = "-m whyoom simulate --full --gpu h100 --overhead 0 --cudnn-workspace none --json -"
JOBS = json.loads((HERE / "expected.json").read_text())["jobs"]

for name in sys.argv[1:] or JOBS:
    job = JOBS[name]
    run = subprocess.run([sys.executable, *SIMULATE.split(), HERE / job["file"], name], capture_output=True, text=True)
    report = json.loads(run.stdout)
    peaks = {key: report["devices"][0][f"peak_{key}"] for key in ("allocated", "reserved")}
    errors = [f"{key} {peak / job[key][0] - 1:+.2%}" for key, peak in peaks.items() if job[key]]
    print(f"{name:24} {report['verdict']:8}", *errors or ["no reference"], flush=True)
