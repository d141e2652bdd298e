"""The published times, each with the operators that its job runs. Jobs are simulated once, and their calls kept."""

import csv
import functools
import json
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from whyoom.analysis.replay.timeline import build
from whyoom.core.capture import reader
from whyoom.core.capture.events import Call
from whyoom.core.catalog import gpus, rates

HERE = Path(__file__).resolve().parent
TABLES = HERE.parents[2] / "shared/published"
CACHE = HERE.parents[1] / "build/published/times"
CASES_IN_A_RUN = 200
TIMM_CARDS = {"rtx3090": "rtx3090", "rtx4090": "rtx4090", "4090": "rtx4090", "pro6000maxq": "rtxpro6000-maxq"}
NEUSIGHT_CARDS = {
    "Tesla_T4": "t4",
    "NVIDIA_L4": "l4",
    "Tesla_P100-PCIE-16GB": "p100-pcie",
    "Tesla_V100-PCIE-32GB": "v100-pcie",
    "NVIDIA_A100-PCIE-40GB": "a100-40gb-pcie",
    "NVIDIA_A100_80GB_PCIe": "a100-80gb-pcie",
    "NVIDIA_H100_80GB_HBM3": "h100",
}
# Forms of cards that the catalog does not tell apart, from the same source as its rates.
VARIANTS = {
    "p100-pcie": ("p100", {"float32": 9.53, "watts": 250}),
    "v100-pcie": ("v100-32gb", {"float32": 14.1}),
    "a100-40gb-pcie": ("a100-40gb", {"watts": 250}),
    "a100-80gb-pcie": ("a100-80gb", {"bandwidth": 1940, "watts": 300}),
}
LEFT_OUT = ("rtxpro6000-maxq", "v100-pcie", "h100")  # by `times.py --left-out`


class Row(NamedTuple):
    source: str
    job: str
    case: str
    card: str
    seconds: float
    is_fitted: bool  # settled by the model's family alone, before any fit
    rival: float | None = None  # NeuSight's own prediction
    tokens: int | None = None  # in a step, for a series


@functools.cache
def card(name):
    listed, changes = VARIANTS.get(name, (name, {}))
    return rates.of(gpus.find(listed))._replace(**changes)


def table(name):
    with open(TABLES / name) as file:
        return list(csv.DictReader(file))


def timm():
    """One model in six, and one in four of those that were also trained. A few small ones, compiled.

    A family is fitted or held out whole.
    """
    trained = {row["model"] for row in table("timm/benchmark-train-amp-nchw-pt112-cu113-rtx3090.csv")}
    for path in sorted((TABLES / "timm").glob("*.csv")):
        _, mode, _, layout, _, _, *card = path.stem.split("-")
        kind = "compiled" if card[1:] == ["dynamo"] else mode
        for row in table(path):
            name, family = row["model"], re.match(r"(?:tf_|legacy_)?([a-z]+?)(?:v?\d|_|$)", row["model"])[1]
            if kind == "compiled" and float(row["param_count"].replace(",", "")) > 30:
                continue
            if zlib.crc32(name.encode()) % (60 if kind == "compiled" else 4 if name in trained else 6) == 0:
                sizes = row["param_count"].replace(",", ""), row[f"{mode}_img_size"], row[f"{mode}_batch_size"]
                case, seconds = ":".join((name, *sizes, layout, kind)), float(row[f"{mode}_step_time"]) / 1000
                is_fitted = zlib.crc32(family.encode()) % 2 == 0
                yield Row(f"timm {kind}", "timm_step", case, TIMM_CARDS[card[0]], seconds, is_fitted)


def neusight():
    for row in table("neusight_end_to_end.csv"):
        if row["device"] in NEUSIGHT_CARDS and not row["option"] and row["model_name"] != "switchxl4":
            case = ":".join(row[each] for each in ("model_name", "mode", "seqlen", "batch"))
            seconds, rival = (float(row[f"{each}_all_e2e_latency"]) / 1000 for each in ("label", "neusight"))
            source = "NeuSight train" if row["mode"] == "train" else "NeuSight infer"
            is_fitted = row["model_name"] in ("bert_large", "gpt3_xl")
            yield Row(source, "neusight_step", case, NEUSIGHT_CARDS[row["device"]], seconds, is_fitted, rival)


def liger():
    """They are all fitted, so that the whole models in half precision are all held out."""
    for row in table("liger_full_pass.csv"):
        if (row["metric_name"], row["kernel_provider"]) == ("speed", "huggingface"):
            name, size, sizes = row["kernel_name"], row["x_value"], json.loads(row["extra_benchmark_config_str"])
            if name in ("geglu", "tiled_geglu"):
                case = f"gated:{sizes['bsz'] * int(size)}:{sizes['hidden_size']}:{sizes['intermediate_size']}"
            elif name.endswith("cross_entropy"):
                case = f"loss:{size}:128256:4096" if "linear" in name else f"loss:16384:{size}:0"
            else:
                continue
            card = "rtx4090" if "4090" in row["gpu_name"] else "a100-80gb"
            yield Row("Liger layers", "liger_step", case, card, float(row["y_value_50"]) / 1000, True)


def series():
    """One setting changes at a time. GPT-2's rate counts two forward passes in each 15 steps, which are taken off.

    Its A100 is taken for the smaller one, since the batch that needs 22.5 GiB is said to be the largest power of two.
    """
    for row in table("rasbt_gpt2_a100.csv")[:11]:
        tokens = int(row["batch"]) * 1024
        seconds = tokens / int(row["tokens_per_s"]) / (1 + 2 / 15 / 3)
        yield Row("GPT-2 steps", "gpt2_step", row["step"], "a100-40gb", seconds, False, tokens=tokens)
    for flags, row in enumerate(table("torchtune_flags.csv")):
        tokens = 8192 if flags else 384
        seconds = tokens / int(row["Tokens Per Second"])
        yield Row("torchtune flags", "torchtune_step", str(flags), "a100-80gb", seconds, False, tokens=tokens)


def simulate(job, cases):
    """A case that fails is kept as one without calls."""
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "run.whyoom")
        options = ["--full", "--gpu", "rtx4090" if job == "timm_step" else "a100-80gb", "--memory", "4TiB"]
        command = [sys.executable, "-m", "whyoom", "simulate", *options, "-o", capture, HERE / f"jobs/{job}.py"]
        done = subprocess.run([*command, *cases], capture_output=True, text=True)
        work = max((each.work for each in build(reader.read(capture)).processes), key=lambda work: len(work.calls))
    steps = dict(re.findall(r"^case (\S+) (\d+)$", done.stdout, re.MULTILINE))
    if not steps:
        sys.exit(done.stderr[-3000:])
    with open(CACHE / f"{job}.jsonl", "a") as file:
        for case in cases:
            counts = Counter()
            if case in steps:
                for (_, call), count in work.between(*work.steps[0][int(steps[case]) :][:2]).items():
                    counts[call] += count
            print(json.dumps([case, [[count, *work.calls[call]] for call, count in counts.items()]]), file=file)


def kept(job):
    path = CACHE / f"{job}.jsonl"
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}


def measurements(one_in=1):
    """Each row, with its calls and how often each is made. Delete the cache after a change to what is counted."""
    CACHE.mkdir(parents=True, exist_ok=True)
    by_job = defaultdict(list)
    sample = [row for row in timm() if zlib.adler32(row.case.partition(":")[0].encode()) % one_in == 0]
    for row in (*series(), *neusight(), *liger(), *sample):
        by_job[row.job].append(row)
    for job, rows in by_job.items():
        missing = sorted({row.case for row in rows} - kept(job).keys(), key=lambda x: (x.endswith("train"), x))
        for start in range(0, len(missing), CASES_IN_A_RUN):
            print(f"Simulating {job}: {len(missing) - start} cases to go.", file=sys.stderr)
            simulate(job, missing[start : start + CASES_IN_A_RUN])
        calls = {case: [(Call(*call), count) for count, *call in each] for case, each in kept(job).items()}
        yield from ((row, calls[row.case]) for row in rows if calls[row.case])
