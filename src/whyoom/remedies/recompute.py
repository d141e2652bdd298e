"""Runs a job with every module of some classes recomputed in backward, for models that the job's own code never names.

python -m whyoom.remedies.recompute package.module.Class,package.Other JOB
"""

import os
import pkgutil
import runpy
import shutil
import sys

from whyoom.remedies.checkpointing import checkpoint_every


def main(words: list[str]) -> None:
    if len(words) < 2 + (words[1:2] == ["-m"]):
        sys.exit(__doc__)
    names, *job = words
    is_a_module = job[0] == "-m"
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    script = job[0] if is_a_module or os.path.exists(job[0]) else shutil.which(job[0], path=path)
    if script is None:
        sys.exit(f"There is no script or program {job[0]}.")
    if not is_a_module:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    for name in names.split(","):
        try:
            checkpoint_every(pkgutil.resolve_name(name))
        except (ImportError, AttributeError, ValueError) as error:
            sys.exit(f"{name} is not a class of modules ({error}). Give its full name, as in package.module.Class.")
    sys.argv[:] = job[is_a_module:]
    if is_a_module:
        runpy.run_module(job[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
