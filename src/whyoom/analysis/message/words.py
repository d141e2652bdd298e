"""What a message shows when it does not have the allocator's figures for the card."""

from whyoom.analysis.advice import common
from whyoom.analysis.causes import oversize
from whyoom.analysis.message import engines, host, setting
from whyoom.core.units import format_size
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

_NO_FIGURES = "The text does not say what holds the card: this job's tensors, its cache, or other processes."
_UNKNOWN = {
    "allocator": "The message lacks the card's figures. Paste all of it, if there is more.",
    "mps": "The message lacks the GPU's figures. Paste all of it, if there is more.",
    "async": "The cudaMallocAsync allocator gave no figures. PyTorch's own does: run again with "
    "PYTORCH_CUDA_ALLOC_CONF=backend:native, or in ComfyUI with --disable-cuda-malloc.",
    "resources": "ROCm's runtime lacked a resource. That is often the card's memory, and may be threads or queues.",
    "no-nvml": "This assertion is an ordinary out-of-memory error whose figures were lost, as happens under MIG and on "
    "Jetson. " + _NO_FIGURES,
    "retry": "This is a warning: the allocator goes on to give back its cache and try again, which often works. "
    "If the job failed, the error that follows has the figures.",
    "driver": "A call outside PyTorch's allocator failed: making a context, loading or launching a kernel, or pinning "
    "host memory. " + _NO_FIGURES,
    "library": "{speaker} takes its memory outside PyTorch's allocator, and found none. " + _NO_FIGURES,
    "no-batch": "accelerate lowered the batch until none was left, so what does not depend on the batch is already too "
    "much: the model's state, one sample, other processes, or what earlier tries left behind.",
    "library-start": "{speaker} could not start. A full card does that, and so do a broken installation and an "
    "earlier CUDA error, which CUDA_LAUNCH_BLOCKING=1 would show.",
    "convolution": "Every plan for a convolution failed. cuDNN says this when there is no memory for any of them, and "
    "also when it supports none, as with mismatched libraries.",
}
_METAL = "Metal ran out of the memory that the GPU shares with the whole machine. The text does not say what holds it."
_OFFLOADED = Finding(
    cause="model-state",
    summary="device_map found too little free GPU memory for the weights, and put some on the CPU or the disk, "
    "which this way of loading does not allow. Either the model is too large, or something else holds the card, "
    "such as an earlier copy in a notebook.",
    advice=(
        common.LOOK,
        Advice(
            text='If it nearly fits, put all of it on the card, since "auto" keeps a margin.',
            code='device_map={"": 0}',
            changes_results=False,
        ),
        Advice(text="Load it in fewer bits, or choose a smaller model.", changes_results=True),
    ),
    cannot_help=("A smaller batch: this happens while the weights load.",),
)
_ON_ROCM = Advice(text="While the job runs, see who holds the card.", code="rocm-smi --showpids", changes_results=False)
_BY_SPEAKER = {
    "The renderer": (setting.FEWER_ENVIRONMENTS, setting.HEADLESS),
    "PhysX": (setting.FEWER_ENVIRONMENTS,),
}
_NOT_MEMORY = {
    "time-limit": "{speaker} ended the job at its time limit. Ask for more time, or resume from a checkpoint.",
    "cancelled": "{speaker} cancelled the job from outside: it was preempted or stopped, or its node failed.",
    "kernel-limit": "A Triton kernel wants more on-chip shared memory, registers or threads than this card has. Lower "
    "its block sizes or num_stages. Freeing the card's memory will not help.",
    "survived": "The job ran short of GPU memory, recovered and went on, and the log shows no later failure. If it "
    "lowered its batch or skipped one, it did not train quite as it was told to.",
}


def not_memory(failure: Failure) -> str:
    return _NOT_MEMORY[failure.kind].format(speaker=failure.speaker)


def finding(failure: Failure) -> Finding:
    requested = failure.requested or 0
    if failure.device == "host":
        return host.finding(failure)
    if found := engines.finding(failure):
        return found
    if failure.kind == "offloaded":
        return _OFFLOADED
    if failure.kind == "segment-reserve":
        return Finding(
            cause="memory-cap",
            bytes=failure.requested,
            summary="The request is larger than the address space that one expandable segment may reserve.",
            advice=(Advice(text="Raise or remove expandable_segments_reserve.", changes_results=False),),
        )
    if failure.kind == "own-pool":
        more = Advice(text="Let it set more aside.", code="ti.init(device_memory_fraction=0.9)", changes_results=False)
        summary = "Taichi filled the memory that it set aside at its start. The card may have more."
        return Finding(cause="memory-cap", summary=summary, advice=(more,))
    if failure.kind == "absurd":
        return Finding(
            cause="huge-tensor",
            summary="One request is for over an exabyte, which means a size that is wrong: negative, overflowed, or "
            "read from memory that was never set.",
            advice=(Advice(text="Print the shapes and indices that go into the failing line.", changes_results=False),),
            cannot_help=("A larger card, a smaller batch or the allocator's options.",),
        )
    if failure.kind == "block-limit":
        return oversize.finding(requested, "the largest block that this platform allows")
    if failure.kind == "preempted":
        return Finding(
            cause="memory-cap",
            bytes=failure.requested,
            summary="The request would pass per_process_memory_fraction, and throw_on_cudamalloc_oom refuses it "
            "without first giving back the cache.",
            advice=(common.RAISE_CAP,),
        )
    if failure.kind == "mps" and failure.limit and failure.allocated is not None:
        return _apple(failure, failure.allocated, failure.limit)
    if (failure.capacity or failure.kind == "allocator") and (
        huge := oversize.larger_than(requested, failure.capacity)
    ):
        return huge
    return _unknown(failure)


def _unknown(failure: Failure) -> Finding:
    summary = _UNKNOWN.get(failure.kind, _NO_FIGURES).format(speaker=failure.speaker)
    if failure.speaker == "spconv":
        summary += " A known cause is spconv 1's kernel stack, which reserves gigabytes at its first launch."
    if failure.kind == "allocator" and failure.requested and failure.free is failure.allocated is failure.capacity:
        summary += " torch 2.3 cuts it short at the word GPU." * (failure.speaker == "CUDA")
    if failure.allocated is not None and failure.reserved is not None:
        tensors, gaps = format_size(failure.allocated), format_size(max(0, failure.reserved - failure.allocated))
        summary = f"Tensors take {tensors}, and {gaps} lies in gaps between them. {summary}"
    advice: tuple[Advice, ...] = () if failure.speaker in ("XPU", "MPS") or failure.kind == "retry" else (common.LOOK,)
    if failure.speaker in ("HIP", "A ROCm library"):
        advice = (_ON_ROCM,) * len(advice)
    if failure.kind == "driver" and failure.speaker == "MPS":
        summary, advice = _METAL, (Advice(text="Close other programs.", changes_results=False), common.SMALLER_BATCH)
    elif failure.kind in ("driver", "resources") and failure.free is not None:
        summary = f"The card had {format_size(failure.free)} free. {summary}"
    return Finding(cause="unknown", summary=summary, advice=(*_BY_SPEAKER.get(failure.speaker, ()), *advice))


def _apple(failure: Failure, allocated: int, limit: int) -> Finding:
    """The GPU shares the machine's memory, so its limit stands for the card."""
    requested, foreign = failure.requested or 0, failure.foreign or 0
    allowed = f"the {format_size(limit)} that the GPU may use"
    if requested > limit:
        return oversize.finding(requested, allowed)
    no_limit = ("PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 adds no memory: the machine swaps instead, and may freeze.",)
    if foreign > allocated + requested:
        return Finding(
            cause="outside-allocator",
            bytes=foreign,
            summary=f"{format_size(foreign)} of {allowed} is not tensors but Metal's own, such as the graphs that it "
            "keeps for each new input shape.",
            advice=(Advice(text="Pad inputs to a few fixed shapes.", changes_results=True),),
            cannot_help=no_limit,
        )
    if (allocated + requested) * 2 < limit:
        return Finding(cause="unknown", summary=f"The figures do not add up to {allowed}.")
    return Finding(
        cause="live-tensors",
        bytes=allocated,
        summary=f"Tensors take {format_size(allocated)} of {allowed}. The message cannot say which they are.",
        advice=(common.NO_GRAD, common.CHUNK, common.SMALLER_BATCH),
        cannot_help=no_limit,
    )
