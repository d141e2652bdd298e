"""The flags that commands share."""

import argparse
from typing import Any, NoReturn

from whyoom.core.errors import WhyoomError

_SHIELD = "\0"  # no real argument can hold it


class Parser(argparse.ArgumentParser):
    """Leaves out of its result the flags that were not given, so that defaults live in one place."""

    def __init__(self, command: str, usage: str, description: str | None) -> None:
        super().__init__(
            prog=f"whyoom {command}",
            usage=f"%(prog)s {usage}",
            description=description,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise WhyoomError(f"{message}. See `{self.prog} --help`.")

    def add_simulation_flags(self, *, verify: bool = False) -> None:
        add = self.add_argument_group("the machine (a SIZE is like 10GiB, '10 GB', 10015MiB or 0)").add_argument
        add("--gpu", metavar="ID", help="a card from `whyoom gpus` (default: the local card, else a100-80gb)")
        add("--gpus", metavar="N", type=int, help="how many of them (default: 1)")
        add("--world", metavar="N", type=int, help="the job has N ranks: run one, which stands for all")
        add("--memory", metavar="SIZE", help="override the card's capacity")
        add("--overhead", metavar="SIZE", help="each process's use outside the allocator (default: an estimate)")
        add("--in-use", metavar="SIZE", help="memory that other programs already hold on each card")
        add("--cudnn-workspace", choices=["none", "estimate"], help="count cuDNN's workspaces (default: estimate)")
        add = self.add_argument_group("the simulation").add_argument
        if verify:
            add("--verify", action="store_true", help="try each piece of advice in a further run")
        add("--full", action="store_true", help="run the script to its end")
        add("--raise-oom", action="store_true", help="raise torch.OutOfMemoryError as CUDA does, not carry on")
        add("--allow", metavar="TARGET", action="append", help="let the job reach HOST[:PORT], a socket or a device")
        add("--allow-writes", action="store_true", help="let the script change files (default: a scratch folder)")

    def _add_run_flags(self) -> None:
        add = self.add_argument_group("the run").add_argument
        add(
            "--set",
            metavar="KNOB=VALUE",
            action="append",
            help="override a knob, such as PPO.batch_size, env:BATCH, arg:--batch-size or arg:algo.batch_size",
        )
        add("--ram", metavar="SIZE", help="host memory to judge against")
        add("--max-time", metavar="SECONDS", type=float, help="end the script then, and report what was seen")
        add("-o", "--output", metavar="FILE", help="keep the capture, for `whyoom explain`")

    def add_report_flags(self, *, budget: bool = True) -> None:
        add = self.add_argument_group("the report").add_argument
        if budget:
            add("--budget", metavar="SIZE", help="exit 1 if a device needs more than this")
        add("--json", metavar="FILE", help="also write it as JSON; with -, print only that")
        add("--html", metavar="FILE", help="also write it as a page with charts, which opens offline")
        add("-f", "--force", action="store_true", help="replace existing output files")

    def parse_with_script(self, arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
        """Our flags, with those that every job takes, and everything from the script or `-m` on, untouched."""
        self._add_run_flags()
        self.add_report_flags()
        self.epilog = (
            "JOB is (SCRIPT | -m MODULE | NOTEBOOK.ipynb | COMMAND) [ARG...]. A COMMAND is a shell script, or "
        )
        self.epilog += "is found on PATH, like python, torchrun or accelerate."
        self.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
        # Shielded, -m is an ordinary word to argparse, and so starts the remainder as a script's name does.
        flags = self.parse_args([_SHIELD + word if word.startswith("-m") else word for word in arguments])
        argv = [word.removeprefix(_SHIELD) for word in vars(flags).pop("argv", [])]
        if argv[:1] == ["--"]:
            del argv[0]
        if argv and argv[0].startswith("-m") and argv[0] != "-m":
            argv[:1] = ["-m", argv[0][2:]]
        return vars(flags), argv
