"""Show what grew or shrank between two captures, simulated or recorded, and why."""

from whyoom.cli.parsing import Parser
from whyoom.cli.printing import deliver
from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.compare import compare


def main(arguments: list[str]) -> int:
    parser = Parser("compare", "[options] BEFORE AFTER", __doc__)
    parser.add_argument("before", metavar="BEFORE", help="a capture kept with -o, or a PyTorch snapshot")
    parser.add_argument("after", metavar="AFTER", help="another")
    parser.add_report_flags(budget=False)
    parser.set_defaults(json=None, html=None, force=False)
    flags = parser.parse_args(arguments)
    outputs.check(json=flags.json, html=flags.html, force=flags.force, inputs=[flags.before, flags.after])
    deliver(compare(flags.before, flags.after, charts=flags.html is not None), flags.json, flags.html)
    return 0
