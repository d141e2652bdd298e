"""Inference engines take a set share of the card at the start, and give what the weights leave to a KV cache."""

from dataclasses import replace
from typing import NamedTuple

from whyoom.analysis.advice import common
from whyoom.core.units import format_size
from whyoom.importers import paths
from whyoom.importers.logs import Failure
from whyoom.report import Advice, Finding

_SPLIT = Advice(text="Split the model over more cards, with tensor parallelism.", changes_results=False)


class _Engine(NamedTuple):
    """Its names for the same settings."""

    name: str
    share: str
    length: str
    batch: str
    eager: str
    eight_bits: str

    @property
    def leave_room(self) -> tuple[Advice, ...]:
        return (
            Advice(text=f"Lower {self.share}, which leaves more room beside the cache.", changes_results=False),
            Advice(text=f"Lower {self.batch}.", changes_results=False),
            Advice(text="Do without CUDA graphs.", code=self.eager, changes_results=False),
        )


_VLLM = _Engine(
    "vLLM", "gpu_memory_utilization", "max_model_len", "max_num_seqs or max_num_batched_tokens",
    "--enforce-eager", "fp8",
)  # fmt: skip
_SGLANG = _Engine(
    "SGLang", "mem_fraction_static", "context_length", "max_running_requests or chunked_prefill_size",
    "--disable-cuda-graph", "fp8_e4m3",
)  # fmt: skip


def involved(failure: Failure) -> _Engine | None:
    packages = {(paths.installed(frame.file) or "").partition("/")[0] for frame in failure.frames}
    packages.add(failure.speaker.lower())
    if any("sglang/srt/" in frame.file for frame in failure.frames):  # its images run it from a checkout
        return _SGLANG
    return next((each for each in (_SGLANG, _VLLM) if each.name.lower() in packages), None)


def finding(failure: Failure) -> Finding | None:
    """For the engine's own checks."""
    if failure.kind == "kv-cache":
        return _cache(failure)
    if failure.kind == "kv-full":
        fewer = Advice(text=f"Lower {_SGLANG.batch}.", changes_results=False)
        return Finding(cause="kv-cache", summary="SGLang's KV cache filled while it served.", advice=(fewer, _SPLIT))
    if failure.kind == "engine-share":
        return _share(failure)
    if failure.kind == "warm-up":
        summary = "vLLM's cache leaves too little of the card for its trial run of the largest batch."
        return Finding(cause="kv-cache", summary=summary, advice=_VLLM.leave_room)
    if failure.kind == "profiling":
        summary = "Free memory changed while vLLM measured its need, so another process uses the card."
        return Finding(cause="other-processes", summary=summary, advice=(common.LOOK, common.END_OTHERS))
    return None


def in_its_terms(failure: Failure, found: Finding) -> Finding:
    """The remedies for training do not apply to a card that an engine has filled."""
    if found.cause != "live-tensors" or not (engine := involved(failure)):
        return found
    tensors = f"{engine.name}'s tensors take {format_size(found.bytes or 0)}"
    if any(frame.function in ("load_model", "create_weights", "load_weights") for frame in failure.frames):
        advice = _SPLIT, Advice(text="Use a quantized model.", changes_results=True)
        return replace(found, cause="model-state", summary=f"{tensors}, and the weights are not all in.", advice=advice)
    return replace(
        found, summary=f"{tensors}: the weights, and the cache that it fills the card with.", advice=engine.leave_room
    )


def _cache(failure: Failure) -> Finding:
    longest = f"the longest sequence{f' ({failure.tokens:,} tokens)' if failure.tokens else ''}"
    summary = f"The KV cache for {longest} does not fit beside the weights."
    if failure.requested and failure.free is not None:
        summary += f" It needs {format_size(failure.requested)}, and {format_size(failure.free)} is left."
    if fit := failure.tokens_that_fit:
        summary += f" There is room for {fit:,} tokens."
    engine = involved(failure) or _VLLM
    if least := failure.least_share:
        return _weights_alone(engine, least)
    shorter = Advice(
        text=f"Lower {engine.length}. Longer requests are then refused.",
        code=f"--max-model-len {fit}" if fit else None,
        changes_results=True,
    )
    larger = Advice(text=f"Raise {engine.share}, if the rest of the card is free.", changes_results=False)
    code = f"--kv-cache-dtype {engine.eight_bits}"
    quantize = Advice(text="Use a quantized model, or an 8-bit cache.", code=code, changes_results=True)
    return Finding(
        cause="kv-cache", bytes=failure.requested, summary=summary, advice=(shorter, larger, _SPLIT, quantize)
    )


def _weights_alone(engine: _Engine, least: float) -> Finding:
    """A shorter or narrower cache cannot help, since there is room for none."""
    summary = f"The weights take {least:.0%} of the free card, so {engine.name}'s share has no room for a KV cache."
    larger = Advice(text=f"Raise {engine.share} well above {least:g}.", changes_results=False)
    quantize = Advice(text="Use a quantized model.", changes_results=True)
    return Finding(cause="kv-cache", summary=summary, advice=(larger,) * (least < 0.95) + (_SPLIT, quantize))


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
