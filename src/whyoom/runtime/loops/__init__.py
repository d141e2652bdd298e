"""Runs only those iterations of a loop that can show something new. docs/stopping.md gives the rule.

`loading` has the job's code rewritten by `instrument`, so that it calls `hooks`. Each `run` of a loop that is long
enough has a `lookahead` go through its coming iterations `dry`, until `novelty` picks one to run for real. `items` and
`loaders` supply the data, and `growth` counts what the skipped iterations would have left behind.
"""

import atexit
import builtins

from whyoom.runtime.loops import hooks
from whyoom.runtime.process import patches, session


def prepare() -> None:
    """Before the script's first line."""
    if not session.settings.full:
        from whyoom.runtime.loops import loading

        patches.replace(builtins, hooks.NAME, hooks)
        loading.install()


def install() -> None:
    """Once torch is simulated."""
    from whyoom.runtime.loops import instrument, listener, loaders, run
    from whyoom.runtime.observe.activity import progress
    from whyoom.runtime.process.torch_compat import compiler

    progress.listen(hearing := listener.Listener())
    atexit.register(hearing.look, None)
    if not session.settings.full:
        hooks.begin_with(run.begin)
        loaders.install()
        compiler.before_tracing(instrument.make_plain)
