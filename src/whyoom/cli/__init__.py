"""The `whyoom` command. Each subcommand is a file here with a `main(arguments)`, imported only when chosen."""

import os
import sys
from collections.abc import Callable

from whyoom import core
from whyoom.core.errors import INTERRUPTED, WhyoomError

WRONG_CALL = 2
BROKEN_PIPE = 141

_COMMANDS = {
    "simulate": "run a script on a simulated GPU, and say whether it fits and why",
    "fix": "find the cheapest change that makes a job fit, check it, and print the patch",
    "record": "run a script on the real GPU, with the same report",
    "fit": "find the largest value of a knob, such as the batch size, that fits",
    "explain": "explain an error message, a log, a PyTorch snapshot or a capture",
    "compare": "show what grew or shrank between two captures",
    "scan": "find the memory that a library's CUDA kernels reserve for their stacks",
    "gpus": "list the known cards",
}


def main(arguments: list[str] | None = None) -> int:
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except WhyoomError as error:
        from whyoom.report.terminal import printable

        print(f"whyoom: {printable(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE


def _dispatch(arguments: list[str]) -> int:
    if not arguments:
        print(_help(), file=sys.stderr)
        return WRONG_CALL
    command, *rest = arguments
    if command in _COMMANDS:
        return _main_of(command)(rest)
    if command in ("-h", "--help", "help"):
        print(_help())
    elif command in ("-V", "--version"):
        print(f"whyoom {core.__version__}")
    else:
        raise WhyoomError(f"{command!r} is not a command. {_hint(command)}")
    return 0


def _main_of(command: str) -> Callable[[list[str]], int]:
    match command:
        case "simulate":
            from whyoom.cli.simulate import main
        case "fix":
            from whyoom.cli.fix import main
        case "record":
            from whyoom.cli.record import main
        case "fit":
            from whyoom.cli.fit import main
        case "explain":
            from whyoom.cli.explain import main
        case "compare":
            from whyoom.cli.compare import main
        case "scan":
            from whyoom.cli.scan import main
        case _:
            from whyoom.cli.gpus import main
    return main


def _hint(word: str) -> str:
    import difflib

    if near := difflib.get_close_matches(word, _COMMANDS, n=1):
        return f"Did you mean {near[0]}?"
    return f"Start with one of {', '.join(_COMMANDS)}, as in: whyoom simulate --gpu rtx3080 train.py"


def _help() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in _COMMANDS.items())
    return (
        "usage: whyoom [--version] COMMAND ...\n\n"
        "Will this PyTorch job fit on the GPU, and where does the memory go?\n\n"
        f"commands:\n{commands}\n\n"
        "`whyoom COMMAND --help` lists a command's options."
    )
