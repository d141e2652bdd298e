"""Explain an out-of-memory error: a pasted message or a whole log, a PyTorch snapshot, or a capture kept with -o."""

import sys

from whyoom.cli.parsing import Parser
from whyoom.cli.printing import deliver
from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.explain import STDIN, read


def main(arguments: list[str]) -> int:
    parser = Parser("explain", "[options] [FILE | -]", __doc__)
    parser.add_argument(
        "file", metavar="FILE", nargs="?", default=STDIN, help="plain or gzipped (default: standard input)"
    )
    parser.add_report_flags()
    parser.set_defaults(budget=None, json=None, html=None, force=False)
    flags = parser.parse_args(arguments)
    outputs.check(json=flags.json, html=flags.html, force=flags.force, inputs=[flags.file])
    if flags.file == STDIN and sys.stdin and sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        print(f"Paste the error, then press {end} on a new line.", file=sys.stderr)
    report = read(flags.file, budget=flags.budget, charts=flags.html is not None)
    deliver(report, flags.json, flags.html)
    return int(report.over_budget)
