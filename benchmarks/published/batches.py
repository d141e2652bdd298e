"""Set whyoom's verdicts beside the batches that ran and failed on a real RTX 4090, in timm's published tables.

timm's benchmark lowers the batch until a model runs. So a pair is the batch that ran and the next one up, which
failed. Only models that took a larger batch on a 96 GB card count, since the others did not fail for memory.

It needs timm 1.0.24, which made the tables. Work on `--half study`, and quote only `--half report`. A model whose
outcome has shaped whyoom is in the first for good. Captures are kept and replayed, so delete them after a change to the
simulation itself.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import zlib
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

from whyoom.analysis.assemble import examine
from whyoom.core.capture import reader
from whyoom.core.catalog import gpus
from whyoom.core.units import GIB

HERE = Path(__file__).resolve().parent
TABLES = HERE.parents[2] / "shared/published/timm"
BATCHES = (1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1)
STUDIED = """
    aimv2_3b_patch14_448 cait_m48_448 coatnet_0_224 coatnet_rmlp_3_rw_224 convformer_s36 davit_giant efficientnet_h_b5
    efficientvit_l3 eva02_large_patch14_448 eva02_large_patch14_clip_336 hgnet_base levit_conv_384_s8
    maxvit_base_tf_512 maxvit_large_tf_384 maxvit_xlarge_tf_224 mobilenetv5_300m mvitv2_large_cls nest_base_jx
    rdnet_large regnety_1280 resnet50x16_clip_gap resnetrs420 resnext101_32x32d swinv2_base_window8_256
    vit_base_patch14_dinov2 vit_so400m_patch14_siglip_384 xcit_small_12_p8_384 xcit_small_24_p8_384
"""
RUNS_IN_A_CAPTURE = 10


class Run(NamedTuple):
    model: str
    side: int
    batch: int
    ran: bool

    def __str__(self):
        return f"{self.model}:{self.side}:{self.batch}"


def largest_batches(card):
    with open(TABLES / f"benchmark-infer-amp-nchw-pt291-{card}.csv") as file:
        return {
            (row["model"], int(row["infer_img_size"])): int(row["infer_batch_size"]) for row in csv.DictReader(file)
        }


def pairs(half):
    """In an order that is fixed, so that a larger sample holds each smaller one."""
    roomy = largest_batches("cu130-pro6000maxq")
    found = [
        (Run(model, side, batch, True), Run(model, side, BATCHES[BATCHES.index(batch) - 1], False))
        for (model, side), batch in sorted(largest_batches("cu128-4090").items())
        if roomy.get((model, side), 0) > batch
    ]
    Random(0).shuffle(found)
    lowered = [pair for pair in found if pair[0].batch < BATCHES[0]]
    return [pair for pair in lowered if half in ("both", half_of(pair[0].model))]


def half_of(model):
    return "study" if model in STUDIED.split() or zlib.crc32(model.encode()) % 2 else "report"


def simulate(runs, folder):
    """Those that no capture has yet. The card has no end, since the verdicts come from replays."""
    have = {run for index in folder.glob("*.json") for run in json.loads(index.read_text())}
    missing = [str(run) for run in runs if str(run) not in have]
    for start in range(0, len(missing), RUNS_IN_A_CAPTURE):
        some = missing[start : start + RUNS_IN_A_CAPTURE]
        capture = folder / f"{some[0].replace(':', '-')}.whyoom"
        options = ["--full", "--gpu", "rtx4090", "--memory", "4TiB", "--force", "-o", capture]
        command = [sys.executable, "-m", "whyoom", "simulate", *options, HERE / "jobs/timm_inference.py", *some]
        done = subprocess.run(command, capture_output=True, text=True)
        processes = {run: int(pid) for run, pid in re.findall(r"^case (\S+) (\d+)$", done.stdout, re.MULTILINE)}
        if failed := set(some) - set(processes):
            print(f"No capture of {', '.join(sorted(failed))}:\n{done.stderr[-2000:]}", file=sys.stderr)
        capture.with_suffix(".json").write_text(json.dumps(processes))


def captures(runs, folder):
    """Each run's own process, on a real card's capacity."""
    wanted = {str(run): run for run in runs}
    for index in sorted(folder.glob("*.json")):
        here = {pid: wanted.pop(run) for run, pid in json.loads(index.read_text()).items() if run in wanted}
        if here:
            whole, stretches = reader.read(index.with_suffix(".whyoom")), defaultdict(list)
            header = replace(whole.header, cards=[gpus.find("rtx4090")], options=[])
            for pid, events in whole.stretches:
                stretches[pid].append((pid, events))
            for pid, run in here.items():
                yield run, reader.Capture(header, stretches[pid])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=("study", "report", "both"), default="report")
    parser.add_argument("--pairs", type=int, default=40, help="how many; 0 for all")
    parser.add_argument("--after", type=int, default=25, help="skip so many. The first 25 were seen while tuning")
    parser.add_argument("--captures", type=Path, default=HERE.parents[1] / "build/published")
    options = parser.parse_args()
    runs = [run for pair in pairs(options.half)[options.after :][: options.pairs or None] for run in pair]
    options.captures.mkdir(parents=True, exist_ok=True)
    simulate(runs, options.captures)
    counts = Counter()
    print("| Model, side and batch | Real card | whyoom | Tensors, GiB | Need |")
    for run, capture in captures(runs, options.captures):
        card = examine(capture).runs[0]
        real, wrong = ("ran", "oom") if run.ran else ("failed", "fits")
        counts[real, card.verdict] += 1
        sizes = f"{card.live_bytes / GIB:.1f} | {card.needed / GIB:.1f}"
        print(f"| {run} | {real} | {card.verdict}{', WRONG' * (card.verdict == wrong)} | {sizes} |", flush=True)
    firm = sum(count for (_, verdict), count in counts.items() if verdict in ("fits", "oom"))
    wrong_fits, wrong_failures = counts["failed", "fits"], counts["ran", "oom"]
    print(
        f"{firm} of {len(runs)} verdicts are firm. Of those, {wrong_fits} say that a batch which failed fits, and "
        f"{wrong_failures} that a batch which ran does not."
    )
    return (wrong_fits + wrong_failures) * 40 > firm or firm * 10 < len(runs) * 7


if __name__ == "__main__":
    sys.exit(main())
