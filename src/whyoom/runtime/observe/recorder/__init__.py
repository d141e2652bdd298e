"""The same events as the simulator writes, from a real device. No operator is intercepted, so no result can change.

The allocator's own trace (`torch_compat.allocator_history`) has every request, with its Python stack. `marks` note
where in that trace each module, autograd node and phase lies. `transcribing` joins the two and writes the events,
`guessing` makes up for marks that are missing, and `outside` measures what the allocator does not see.
`recording` decides when all that is worth doing. Modules, phases, roles, holders and labels are those of a simulation.
"""

from whyoom.core import versions
from whyoom.runtime.process import session
from whyoom.runtime.process.safety import guarded


@guarded
def install() -> None:
    """Call once torch is imported. Recording begins when the script starts CUDA, or now if it has."""
    import torch

    if not versions.is_supported(str(torch.__version__), versions.OLDEST):
        text = f"A process with torch {torch.__version__}, which is too old, was not recorded."
        session.doubt("version", text, next=f"Give it torch {versions.OLDEST} or later.")
        return
    from whyoom.runtime.process.torch_compat import observing

    if observing.is_cuda_build():  # a child may have a CPU-only one
        from whyoom.runtime.observe.recorder import hooks

        hooks.install()
