"""Inference engines take a set share of the card at the start, and give what the weights leave to a KV cache."""

from dataclasses import replace

from whyoom.analysis.advice import common
from whyoom.core.units import format_size
from whyoom.importers import paths
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

_SPLIT = Advice(text="Split the model over more cards, with tensor parallelism.", changes_results=False)
_QUANTIZE = Advice(text="Use a quantized model, or an 8-bit cache.", code="--kv-cache-dtype fp8", changes_results=True)
_LEAVE_ROOM = (
    Advice(text="Lower gpu_memory_utilization, which leaves more room beside the cache.", changes_results=False),
    Advice(text="Lower max_num_seqs or max_num_batched_tokens.", changes_results=False),
    Advice(text="Do without CUDA graphs.", code="--enforce-eager", changes_results=False),
)


def is_involved(failure: Failure) -> bool:
    files = (paths.installed(frame.file) or "" for frame in failure.frames)
    return failure.speaker in ("vLLM", "SGLang") or any(file.startswith("vllm/") for file in files)


def finding(failure: Failure) -> Finding | None:
    """For the engine's own checks."""
    if failure.kind == "kv-cache":
        return _cache(failure)
    if failure.kind == "engine-share":
        return _share(failure)
    if failure.kind == "warm-up":
        summary = "vLLM's cache leaves too little of the card for its trial run of the largest batch."
        return Finding(cause="kv-cache", summary=summary, advice=_LEAVE_ROOM)
    if failure.kind == "profiling":
        summary = "Free memory changed while vLLM measured its need, so another process uses the card."
        return Finding(cause="other-processes", summary=summary, advice=(common.LOOK, common.END_OTHERS))
    return None


def in_its_terms(failure: Failure, found: Finding) -> Finding:
    """The remedies for training do not apply to a card that an engine has filled."""
    if found.cause != "live-tensors" or not is_involved(failure):
        return found
    tensors = f"vLLM's tensors take {format_size(found.bytes or 0)}"
    if any(frame.function in ("load_model", "create_weights", "load_weights") for frame in failure.frames):
        advice = _SPLIT, Advice(text="Use a quantized model.", changes_results=True)
        return replace(found, cause="model-state", summary=f"{tensors}, and the weights are not all in.", advice=advice)
    return replace(
        found, summary=f"{tensors}: the weights, and the cache that it fills the card with.", advice=_LEAVE_ROOM
    )


def _cache(failure: Failure) -> Finding:
    longest = f"the longest sequence{f' ({failure.tokens:,} tokens)' if failure.tokens else ''}"
    summary = f"The KV cache for {longest} does not fit beside the weights."
    if failure.requested and failure.free is not None:
        summary += f" It needs {format_size(failure.requested)}, and {format_size(failure.free)} is left."
    if fit := failure.tokens_that_fit:
        summary += f" There is room for {fit:,} tokens."
    share, length = "gpu_memory_utilization", "max_model_len"
    if failure.speaker == "SGLang":
        share, length = "mem_fraction_static", "context_length"
    shorter = Advice(
        text=f"Lower {length}. Longer requests are then refused.",
        code=f"--max-model-len {fit}" if fit else None,
        changes_results=True,
    )
    larger = Advice(text=f"Raise {share}, if the rest of the card is free.", changes_results=False)
    return Finding(
        cause="kv-cache", bytes=failure.requested, summary=summary, advice=(shorter, larger, _SPLIT, _QUANTIZE)
    )


def _share(failure: Failure) -> Finding:
    summary, held, code = "Less of the card is free than vLLM is told to take.", None, None
    if failure.capacity and failure.free is not None:
        held = max(0, failure.capacity - failure.free)
        wanted = format_size(failure.requested) if failure.requested else "more"
        summary = f"{format_size(held)} of the card is already in use, and {format_size(failure.free)} is free. "
        summary += f"vLLM is told to take {wanted}."
        if (percent := 100 * failure.free // failure.capacity - 1) > 0:
            code = f"--gpu-memory-utilization {percent / 100}"
    summary += " An earlier engine that never ended is a common holder, and so is a trainer in the same job."
    lower = Advice(text="Lower gpu_memory_utilization, if the model fits in less.", code=code, changes_results=False)
    return Finding(cause="other-processes", bytes=held, summary=summary, advice=(common.LOOK, common.END_OTHERS, lower))
