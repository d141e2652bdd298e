"""Find the cheapest change that makes a job fit, run it, and print the patch and the command. No file is edited."""

import sys

from whyoom.cli.parsing import Parser
from whyoom.cli.printing import conclude
from whyoom.cli.workflows import fix, outputs
from whyoom.core.errors import INTERRUPTED
from whyoom.report.terminal import print_report


def main(arguments: list[str]) -> int:
    parser = Parser("fix", "[options] JOB", __doc__)
    add = parser.add_argument
    add("--patch", metavar="FILE", help="write the change as a unified diff; with -, print only that")
    add("--keep-results", action="store_true", help="fail rather than propose a change that alters what is learned")
    parser.add_simulation_flags()
    flags, argv = parser.parse_with_script(arguments)
    options = fix.FixOptions(**flags)
    result = fix.run(argv, options)
    if options.patch != outputs.STDOUT:
        return conclude(result, options)
    print_report(result.report, sys.stderr)
    outputs.write_report(result.report, json=options.json, html=options.html)
    return INTERRUPTED if result.interrupted else result.report.exit_status
