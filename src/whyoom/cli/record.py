"""Run a script on the real GPU, and say where its memory goes. Options come before the script."""

from whyoom.cli.parsing import Parser
from whyoom.cli.workflows import record
from whyoom.cli.workflows.options import Options


def main(arguments: list[str]) -> int:
    parser = Parser("record", "[options] JOB", __doc__)
    flags, argv = parser.parse_with_script(arguments)
    options = Options(**flags)
    result = record.run(argv, options)
    from whyoom.cli.printing import conclude  # slow to load, so the job starts first

    return conclude(result, options)
