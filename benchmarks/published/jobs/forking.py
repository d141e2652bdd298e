"""Runs each case in a process of its own, forked once the imports are paid for."""

import os
import sys
import traceback

import torch._dynamo  # noqa: F401  (which every child would import)


def each_case(run):
    """The arguments are cases, whose fields are joined by colons. Prints each with what `run` gives for it."""
    for case in sys.argv[1:]:
        if os.fork():
            os.wait()
            continue
        try:
            print("case", case, run(*case.split(":")), flush=True)
        except Exception:
            traceback.print_exc()
        os._exit(0)
