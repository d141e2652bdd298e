"""Find the largest value of a knob that fits, in a few simulated runs. Without --vary, list the script's knobs."""

from whyoom.cli.parsing import Parser
from whyoom.cli.printing import conclude
from whyoom.cli.workflows import fit
from whyoom.cli.workflows.options import Options


def main(arguments: list[str]) -> int:
    parser = Parser("fit", "[--vary KNOB] [options] JOB", __doc__)
    parser.add_argument("--vary", metavar="KNOB", help="such as PPO.batch_size, env:BATCH or arg:--batch-size")
    parser.add_simulation_flags()
    flags, argv = parser.parse_with_script(arguments)
    knob = flags.pop("vary", None)
    options = Options(**flags)
    return conclude(fit.run(argv, knob, options), options)
