"""Runs the `job` of each module that is named, and prints the most rows that it trained on."""

import importlib
import os
import sys
import time

import omegaconf  # noqa: F401  # once, for all jobs
import torch

from whyoom.runtime.loops import run, standing

standing._SHORT_JOB, run.SAMPLE = 300, 100  # so that short loops are shortened too
sys.path.insert(0, os.getcwd())
seen = set()


def train(rows):
    seen.add(rows)
    net.zero_grad()
    net(torch.empty(rows, 256, device="cuda")).mean().backward()


for name in sys.argv[1:]:
    if not (child := os.fork()):
        if name.startswith("heavy"):  # in costly loops, fewer iterations are trusted to show a period
            standing.Standing.is_heavy = True
        net, began = torch.nn.Linear(256, 256).cuda(), time.process_time()
        importlib.import_module(name).job(train)
        print(f"{name}: {max(seen)} rows, {time.process_time() - began:.1f} s", flush=True)
        break
    os.waitpid(child, 0)
