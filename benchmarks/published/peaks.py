"""Set whyoom's peaks beside those that litgpt, Liger, Sebastian Raschka and PEFT published from real cards.

With names of jobs, only those run. They need litgpt 0.5.0, liger-kernel, lightning, bitsandbytes and peft, and the
tables in shared/published beside the checkout. The jobs are written after the sources' own, and use no weights or data.
"""

import argparse
import csv
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TABLES = HERE.parents[2] / "shared/published"
# By litgpt's name for a configuration: what it holds, and its number of ranks.
LITGPT = {
    "tiny-llama/full": ("tiny-llama-1.1b:full:4:8", 1),
    "tiny-llama/lora": ("tiny-llama-1.1b:lora:8:1:32:all", 1),
    "tiny-llama/qlora": ("tiny-llama-1.1b:qlora:8:1:32:all", 1),
    "stablelm-base-alpha-3b/lora": ("stablelm-base-alpha-3b:lora:1:8:32:qv", 1),
    "stablelm-base-alpha-3b/qlora": ("stablelm-base-alpha-3b:qlora:1:8:32:qv", 1),
    "gemma-2b/lora": ("Gemma-2b:lora:2:3:8:all", 1),
    "gemma-2b/qlora": ("Gemma-2b:qlora:2:3:16:all", 1),
    "llama-2-7b/lora": ("Llama-2-7b-hf:lora:2:4:32:qv", 1),
    "stablelm-base-alpha-3b/full": ("stablelm-base-alpha-3b:full:1:4", 2),
    "phi-2/full": ("phi-2:full:4:1", 2),
    "gemma-2b/full": ("Gemma-2b:full:1:4", 4),
}
LIGER = (
    *(f"swiglu:{provider}:{length}" for provider in ("liger", "huggingface") for length in (1024, 8192)),
    *(f"embedding:{provider}:{size}" for provider in ("huggingface", "torch_compile") for size in (65536, 131072)),
    *(f"cross_entropy:huggingface:{size}" for size in (4096, 131072)),
)
PEFT = {"lora": "lora--llama-3.2-3B-rank32", "dora": "lora--llama-3.2-3B-rank32-dora", "full": "full-finetuning--llama"}


class Peak(NamedTuple):
    job: str
    gpu: str
    ranks: int
    case: str
    published: float  # bytes


def table(name):
    with open(TABLES / f"{name}.csv") as file:
        return list(csv.DictReader(file))


def published():
    rows = {row["Config"]: row["Peak memory"] for row in table("litgpt_finetune")}
    for name, (case, ranks) in LITGPT.items():
        yield Peak("litgpt_finetune", "a10g", ranks, case, float(rows[f"{name}.yaml"].split()[0]) * 1e9)
    rows = {
        f"{row['kernel_name']}:{row['kernel_provider']}:{row['x_value']}": float(row["y_value_50"])
        for row in table("liger_full_pass")
        if row["metric_name"] == "memory" and "A100" in row["gpu_name"] and '"D": 768' not in str(row.values())
    }
    for case in LIGER:
        yield Peak("liger_layers", "a100-80gb", 1, case, rows[case] * 2**20)
    for row in table("rasbt_gpt2_a100"):
        if row["step"] in ("7", "10"):
            yield Peak("rasbt_gpt2", "a100-80gb", 1, row["step"], float(row["reserved_gib"]) * 2**30)
    for case, name in PEFT.items():
        row = min(
            (row for row in table("peft_l40s") if row["experiment"].startswith(name)), key=lambda row: row["experiment"]
        )
        yield Peak("peft_llama", "l40s", 1, case, int(row["max_reserved_bytes"]))


def simulated(job, gpu, ranks, cases):
    options = ["--full", "--gpu", gpu, *(["--world", str(ranks)] if ranks > 1 else [])]
    command = [sys.executable, "-m", "whyoom", "simulate", *options, HERE / f"jobs/{job}.py", *cases]
    done = subprocess.run(command, capture_output=True, text=True)
    found = {case: int(size) for case, size in re.findall(r"^case (\S+) (\d+)$", done.stdout, re.MULTILINE)}
    if len(found) < len(cases):
        print(done.stderr[-3000:], file=sys.stderr)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="a job, or any part of a case")
    names, groups, errors = parser.parse_args().names, defaultdict(list), []
    for peak in published():
        if not names or any(name in f"{peak.job} {peak.case}" for name in names):
            groups[peak[:3]].append(peak)
    print("| Job | Case | Ranks | Published, MiB | whyoom | Error |")
    for group, peaks in groups.items():
        found = simulated(*group, [peak.case for peak in peaks])
        for peak in peaks:
            ours = found.get(peak.case, float("nan"))
            errors.append(ours / peak.published - 1)
            sizes = f"{peak.published / 2**20:,.0f} | {ours / 2**20:,.0f}"
            print(f"| {peak.job} | {peak.case} | {peak.ranks} | {sizes} | {errors[-1]:+.2%} |", flush=True)
    print(f"{sum(abs(error) <= 0.02 for error in errors)} of {len(errors)} are within 2%.")


if __name__ == "__main__":
    main()
