"""Run a script on a simulated GPU, and say whether it fits and why. Options come before the script."""

from whyoom.cli.parsing import Parser
from whyoom.cli.workflows import simulate
from whyoom.cli.workflows.options import Options


def main(arguments: list[str]) -> int:
    parser = Parser("simulate", "[options] JOB", __doc__)
    parser.add_simulation_flags(verify=True)
    flags, argv = parser.parse_with_script(arguments)
    options = Options(**flags)
    result = simulate.run(argv, options)
    from whyoom.cli.printing import conclude  # slow to load, so the job starts first

    return conclude(result, options)
