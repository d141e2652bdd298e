"""Runs real projects' own commands under whyoom, and holds each answer against the right one. See README.md."""

import argparse
import dataclasses
import fnmatch
import json
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # also under `python -m benchmarks.field`

import catalog
import running
import table
from measuring import measure

ROOT = catalog.HERE.parents[1]


def command_line():
    parser = argparse.ArgumentParser(prog="python benchmarks/field", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="JOB", help="names, or patterns such as 'trl_*' (default: all)")
    modes = parser.add_mutually_exclusive_group()
    for mode, text in {
        "fix": "run `whyoom fix` on the jobs that overflow",
        "reference": "run the short versions under `--full`, to check the right answers",
        "cpu": "run the small versions in plain Python, to check the jobs themselves",
    }.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=text)
    parser.set_defaults(mode="simulate")
    add("--checkout", type=Path, default=ROOT, help="whose whyoom to run (default: this one's)")
    add("--options", type=shlex.split, default=[], help="more options for whyoom, as in --options='--raise-oom'")
    add("--seconds", type=float, help="cap on each job's processor time (default: 120; 300 for --fix and --reference)")
    add("--ram", type=float, default=4.6, metavar="GIB", help="cap on each job's RAM (default: 4.6)")
    add("--output", type=Path, help="where each job's folder goes (default: build/field/MODE)")
    add("--list", action="store_true", help="list the jobs, and run none")
    add("--print", action="store_true", help="set each job up and print its script, and run none")
    add("-v", "--verbose", action="store_true", help="show the jobs' output as it comes")
    return parser


def choose(parser, args):
    jobs, names = catalog.jobs(), []
    for pattern in args.names or ["*"]:
        names += fnmatch.filter(jobs, pattern) or parser.error(f"no job is named {pattern}; --list shows them")
    chosen = [jobs[name] for name in dict.fromkeys(names)]
    if args.mode == "fix":
        chosen = [job for job in chosen if job.verdict == "oom"]
    elif args.mode != "simulate":
        chosen = [job for job in chosen if (job.short if args.mode == "reference" else job.small) is not None]
    return chosen or parser.error(f"--{args.mode} applies to none of these jobs")


def main():
    parser = command_line()
    args = parser.parse_args()
    args.seconds = args.seconds or (300 if args.mode in ("fix", "reference") else 120)
    jobs, checkout = choose(parser, args), args.checkout.resolve()
    if not (checkout / "src/whyoom").is_dir():
        parser.error(f"{checkout} is not a checkout of whyoom")
    if args.list:
        for job in jobs:
            print(f"{job.name:24}{job.gpu:14}{table.expected(job):22}{job.late}".rstrip())
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running job is ended too
    output, results = (args.output or ROOT / "build/field" / args.mode).resolve(), []
    for job in jobs:
        folder = output / job.name
        script = running.lay_out(job, args.mode, checkout, folder, args.options)
        if args.print:
            print(f"# {script}\n{script.read_text()}")
            continue
        with tempfile.TemporaryDirectory() as scratch:  # a job that is killed cannot tidy up
            environment, log = os.environ | {"TMPDIR": scratch}, folder / "output.log"
            cost = measure([script], environment, log, args.seconds, args.ram * table.GIB, args.verbose)
        result = table.judge(job, args.mode, cost, folder / "report.json")
        (folder / "result.json").write_text(json.dumps(dataclasses.asdict(result), default=str, indent=1))
        if not results:
            print(table.head())
        print(table.row(result), flush=True)
        results.append(result)
    if results:
        print(f"\n{table.summary(results)} Caps: {args.seconds:g} s and {args.ram:g} GiB.")
        print(f"Each job's run.sh, output.log and report.json are in {output}", file=sys.stderr)
    return int(any(result.right != "yes" for result in results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
