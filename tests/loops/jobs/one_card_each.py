"""Runs each script in a process and on a card of its own, with budgets small enough for short loops to be shortened."""

import os
import runpy
import sys

import torch

from whyoom.runtime.loops import run, standing

standing._SHORT_JOB, run.SAMPLE = 300, 100

for card, script in enumerate(sys.argv[1:]):
    if not (child := os.fork()):
        torch.cuda.set_device(card)
        runpy.run_path(script)
        break
    assert os.waitpid(child, 0)[1] == 0
