"""Advice that depends on what kind of job it is, or on its platform, where the log shows those."""

import re
from dataclasses import replace

from whyoom.analysis.advice import common
from whyoom.core.units import GIB, format_size
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

FEWER_ENVIRONMENTS = Advice(
    text="Use fewer environments (num_envs), or fewer and smaller cameras.", changes_results=True
)
HEADLESS = Advice(text="Run it headless, and render only what the policy sees.", changes_results=False)
_WITHOUT_EXPANDING = (
    Advice(
        text="Keep large blocks whole, so that they can be given back.",
        code="PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128",
        changes_results=False,
    ),
    Advice(text="Pad inputs to a few fixed shapes, or run the largest first.", changes_results=True),
    common.SMALLER_BATCH,
)
_REBUILD = Advice(
    text="Rebuild the extension for this card's compute capability, with this torch, in a clean folder.",
    code="TORCH_CUDA_ARCH_LIST=CAPABILITY pip install --force-reinstall --no-build-isolation --no-deps PATH",
    changes_results=False,
)
_FINITE = Advice(text="Check that its inputs are finite, and on the same card.", changes_results=False)
_COMPILED_CALL = re.compile(r"(?<!torch\.)\b(?:_C|_backend|_?ext\w*|\w+_(?:ext|cuda))\.\w+\(|\b\w+CUDA\d*\(")
_BEYOND_BELIEF = 1024 * GIB


def in_its_terms(failure: Failure, found: Finding) -> Finding:
    if found.cause == "huge-tensor" and _is_garbage(failure):
        size = format_size(failure.requested) if failure.requested else "over an exabyte"
        summary = (
            f"A compiled extension asked for {size}, which is a garbage size. It reads a count that its kernel never "
            "wrote, most often because it was built for another card."
        )
        in_vain: tuple[str, ...] = ("A larger card, a smaller batch or the allocator's options.",)
        return replace(found, summary=summary, advice=(_REBUILD, _FINITE), cannot_help=in_vain)
    if found.cause == "outside-allocator" and failure.simulator and found.bytes:
        summary = (
            f"{format_size(found.bytes)} of the card is outside PyTorch's allocator. The simulator, "
            f"{failure.simulator}, holds its scenes, physics and cameras there."
        )
        look = tuple(advice for advice in found.advice if advice is common.LOOK)
        in_vain = tuple(each for each in found.cannot_help if not each.startswith("A smaller batch"))
        return replace(found, summary=summary, advice=(FEWER_ENVIRONMENTS, HEADLESS, *look), cannot_help=in_vain)
    if found.cause == "fragmentation" and not failure.can_expand:
        in_vain = ("Expandable segments: the log says that this platform does not have them.",)
        return replace(found, advice=_WITHOUT_EXPANDING, cannot_help=(*in_vain, *found.cannot_help))
    if found.cause == "fragmentation" and any(frame.file[1:3] == ":\\" for frame in failure.frames):
        return replace(found, advice=(*found.advice, *_WITHOUT_EXPANDING))  # Windows often lacks them
    return found


def _is_garbage(failure: Failure) -> bool:
    called = any(_COMPILED_CALL.search(frame.source or "") for frame in failure.frames[-1:])
    return called and (failure.kind == "absurd" or (failure.requested or 0) >= _BEYOND_BELIEF)
