"""From a script to a report, on a simulated GPU."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from whyoom.cli.workflows import outputs, running
from whyoom.cli.workflows.options import Options, keywords_of
from whyoom.core.capture.events import Card
from whyoom.core.catalog import gpus, overheads
from whyoom.core.errors import WhyoomError
from whyoom.core.units import format_size
from whyoom.launch import checks, commands, driver

if TYPE_CHECKING:
    from whyoom.report import Report

_CARDS_IN_A_MACHINE = 8  # that a rank sees with --world, unless --gpus says


@keywords_of(Options)
def simulate(argv: list[str], options: Options) -> "Report":
    """Run a script on a simulated GPU, in processes of its own, and report on its memory.

    `argv` is the job: `["train.py", "--lr", "0.1"]`, `["-m", "package.train"]` or `["bash", "run.sh"]`. The keywords
    are the options of `whyoom simulate`, such as `gpu="rtx3080"` or `in_use="1GiB"`; sizes may also be bytes.
    Raises WhyoomError for a wrong call. A script that fails, or does not fit, gives a report like any other.
    """
    report, interrupted = run(argv, options)
    if interrupted:
        raise KeyboardInterrupt
    outputs.write_report(report, json=options.json, html=options.html)
    return report


def run(argv: list[str], options: Options) -> running.Result:
    running.check(argv, options)
    if not options.verify:
        return once(argv, options)
    from whyoom.cli.workflows import verify

    return verify.run(argv, options, once)


def once(argv: list[str], options: Options, **how: Any) -> running.Result:
    """`how` goes to `running.run`."""
    named = gpus.find(options.gpu) if options.gpu is not None else gpus.local()
    card = _card(named, options)
    driver.require()
    checks.require_local(argv)
    torch = driver.provide_torch() if commands.is_python_job(argv) else None
    overhead = options.size("overhead")
    eager = os.environ.get("CUDA_MODULE_LOADING") == "EAGER"
    context, uncertainty = overheads.context(card, eager=eager) if overhead is None else (overhead, 0)
    chosen = named is not None or options.memory is not None
    cards = options.gpus if options.gpus > 1 else min(options.world or 1, _CARDS_IN_A_MACHINE)
    header = running.header("simulate", argv, [card] * cards, options, chosen=chosen)
    return running.run(
        dataclasses.replace(header, engine="driver", torch=torch),
        options,
        mode="simulate",
        builds=driver.builds_folder(),
        world=options.world or 0,
        context=context,
        context_uncertainty=uncertainty,
        cudnn_workspace=options.cudnn_workspace == "estimate",
        raise_oom=options.raise_oom,
        allow=options.allowed(),
        allow_writes=options.allow_writes,
        full=options.full,
        **how,
    )


def _card(named: Card | None, options: Options) -> Card:
    card = named or gpus.find(gpus.DEFAULT)
    if capacity := options.size("memory"):
        card = dataclasses.replace(card, capacity=capacity, spread=0)
        if options.gpu is None:  # a size alone names no model
            card = dataclasses.replace(card, id=None, name="GPU")
    in_use = options.size("in_use") or 0
    if in_use > card.capacity:
        raise WhyoomError(f"--in-use is more than the card's {format_size(card.capacity)}. Give a smaller size.")
    return dataclasses.replace(card, in_use=in_use)
