"""Marks the work to be timed in the capture, as what lies between two steps of an optimizer that does nothing."""

import sys
import traceback

import torch


def each_case(prepare):
    """The arguments are cases, whose fields are joined by colons. `prepare` gives the function to time for one."""
    clock = torch.optim.SGD([torch.zeros(1, device="cuda")])
    clock.step()
    for number, case in enumerate(sys.argv[1:]):
        work = _attempt(prepare, *case.split(":"))
        clock.step()
        if work and _attempt(work) is not False:
            print("case", case, 2 * number + 1, flush=True)
        clock.step()
        del work


def _attempt(function, *args):
    try:
        return function(*args)
    except Exception:
        traceback.print_exc()
        return False
