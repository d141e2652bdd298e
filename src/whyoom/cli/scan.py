"""Find the memory that CUDA kernels reserve for their stacks, in libraries, folders or installed packages."""

from whyoom.cli.parsing import Parser
from whyoom.cli.printing import deliver
from whyoom.cli.workflows import outputs
from whyoom.cli.workflows.scan import scan


def main(arguments: list[str]) -> int:
    parser = Parser("scan", "[--gpu ID] [--json FILE] [-f] (PATH | PACKAGE)...", __doc__)
    add = parser.add_argument
    add("targets", metavar="PATH | PACKAGE", nargs="+", help="a .so, cubin, fatbin or PTX file, a folder, or a package")
    add("--gpu", metavar="ID", default=None, help="a card from `whyoom gpus` (default: the local card, else a100-80gb)")
    add("--json", metavar="FILE", default=None, help="also write the report as JSON; with -, print only that")
    add("-f", "--force", action="store_true", default=False, help="replace an existing file")
    flags = parser.parse_intermixed_args(arguments)
    outputs.check(json=flags.json, force=flags.force, inputs=flags.targets)
    deliver(scan(flags.targets, flags.gpu), flags.json)
    return 0
