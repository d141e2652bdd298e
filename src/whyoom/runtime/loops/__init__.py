"""Shortens long loops, and keeps guesses from deciding alone. docs/stopping.md gives the rules.

Every iteration that runs is the job's own code. `loading` and `reaching` have that code rewritten, so that it calls
`hooks`. A `run` of a loop that is long enough is watched: the `survey` finds its numbers, `rhythm` how they move, and
`stops` how far its comparisons let them be moved. `loaders`, `draws` and `streams` bring the largest inputs forward,
and `growth` counts what skipped iterations would have kept. `decisions` takes the branches on `guesses` both ways.
"""

import atexit
import builtins
import sys
from typing import Any

from whyoom.runtime.loops import hooks, loading
from whyoom.runtime.process import patches, session


def prepare() -> None:
    """Before the script's first line."""
    patches.replace(builtins, hooks.NAME, hooks)
    loading.install()
    atexit.register(_outlast_builtins)


def _outlast_builtins() -> None:
    """Python resets the builtins as it shuts down, and only then runs some finalizers."""
    for module in list(sys.modules.values()):
        if type(module) is type(sys):
            vars(module)[hooks.NAME] = hooks


def install() -> None:
    """Once torch is simulated."""
    import torch

    from whyoom.runtime import values
    from whyoom.runtime.device import transfers
    from whyoom.runtime.loops import compiling, decisions, guesses, listener, loaders, net, operands, remembering, run
    from whyoom.runtime.observe.activity import progress
    from whyoom.runtime.process import frames
    from whyoom.runtime.process.torch_compat import compiler

    def truth(real: Any, tensor: Any) -> bool:
        natural, frame = real(tensor), sys._getframe(2)
        file = frame.f_code.co_filename
        if not tensor.is_cuda or (frames.owners[file] == frames.PLUMBING and "/torch/optim/" not in file):
            return natural  # type: ignore[no-any-return]
        if type(tensor) is not torch.Tensor or values.state_of(tensor) == values.REAL:
            return natural  # type: ignore[no-any-return]
        return decisions.decide(f"{file}:{frame.f_lineno}:", natural, guesses.SCORE, frame)

    progress.listen(hearing := listener.Listener())
    atexit.register(hearing.look, None)
    atexit.register(decisions.doubt_untaken)
    hooks.start(run.Run, operands.note_formula)
    transfers.readers.append(guesses.read)
    patches.around(torch.Tensor, "__bool__")(truth)
    if session.settings.spared:
        remembering.install()
    loaders.install()
    net.install()
    compiler.before_tracing(compiling.make_plain, compiling.is_rewritten)
