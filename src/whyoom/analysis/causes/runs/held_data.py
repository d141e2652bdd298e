"""Tensors that stay on the card from step to step: the model's state, and data."""

import re
from collections.abc import Iterator
from dataclasses import replace

from whyoom.analysis.advice import common
from whyoom.analysis.causes import Claim, Standing
from whyoom.analysis.causes.runs import bulk, run_rule
from whyoom.analysis.evidence import attribution, leftovers
from whyoom.analysis.evidence.attribution import MODEL_STATE, total
from whyoom.analysis.evidence.card_run import Run
from whyoom.analysis.evidence.roles import Live
from whyoom.core.units import format_size
from whyoom.report import Advice, Tensors

_LOADS = re.compile(r"^(?:([\w.]+) = )?.*\b(?:torch\.load|load_file)\(")
_COPYING_OPS = ("clone", "contiguous", "reshape", "cat", "stack")


@run_rule
def model_state(run: Run) -> Iterator[Claim]:
    """Weights, gradients, optimizer state, and the copies of them that an optimizer step makes."""
    if not run.in_trouble:
        return
    copies = [tensors for tensors in run.live_as("temporaries") if tensors.phase == "optimizer"]
    if live := leftovers.ordinary(run, *MODEL_STATE) + copies:
        parts = {
            "weights": leftovers.ordinary(run, "weights"),
            "gradients": leftovers.ordinary(run, "gradients"),
            "optimizer state": leftovers.ordinary(run, "optimizer"),
            "the optimizer's temporaries": copies,
        }
        listed = ", ".join(f"{format_size(total(part))} of {name}" for name, part in parts.items() if part)
        others = [block for block in run.blocks if block.role not in (*MODEL_STATE, "workspace")]
        leads = not _fits_without(run, [each for each in others if each.request.site.phase != "optimizer"])
        summary = f"The model takes {listed}." + " A smaller batch does not shrink this." * leads
        finding = bulk.claim(run, "model-state", live, summary, _model_advice(run) if leads else ()).finding
        yield Claim(Standing.BULK if leads else Standing.FIXED, finding)


def _fits_without(run: Run, blocks: list[Live]) -> bool:
    """With what else their lines make. Of what follows the batch, one sample's worth stays."""
    size = sum(block.size for block in blocks)
    peak = run.peak_without({block.request.place for block in blocks}) + (run.batch.per_sample if run.batch else 0)
    fixed = sum(run.outside.values()) + run.card.in_use
    return size >= (run.needed or 0) - run.room and peak + fixed + run.uncertainty <= run.room


def _model_advice(run: Run) -> Iterator[Advice]:
    weights, gradients = total(run.live_as("weights")), total(run.live_as("gradients"))
    if gradients * 2 > weights:
        if "nccl" in run.outside:
            yield Advice(
                text="Shard the model over more cards than it is now.", changes_results=False, results_checked=False
            )
        yield Advice(text="Train fewer parameters: freeze layers, or use adapters such as LoRA.", changes_results=True)
    if attribution.mostly_float32(run.live_as("weights")):
        yield Advice(text="Keep the weights in half precision, which halves them.", changes_results=True)
    else:
        yield Advice(text="Use a smaller or a quantized model.", changes_results=True)


@run_rule
def resident_data(run: Run) -> Iterator[Claim]:
    """Rollouts, data sets or checkpoints that sit on the card.

    False alarm: weights that belong to no module and no optimizer look the same.
    """
    if run.in_trouble and (live := leftovers.ordinary(run, "resident")):
        summary = f"{format_size(total(live))} of data stays on the GPU from step to step."
        advice = _data_advice(run, live)
        largest = [tensors for tensors in live if tensors.bytes * 4 >= total(live)]
        for copy in [each for each in largest if any(op in (each.op or "") for op in _COPYING_OPS)][:1]:
            summary += f" {format_size(copy.bytes)} of that is a copy, made{f' at {copy.where}' if copy.where else ''}."
        yield _checkpoint(run, live) or bulk.claim(run, "resident-data", live, summary, advice)


def _data_advice(run: Run, live: list[Tensors]) -> list[Advice]:
    shape = live[0].shape or ()
    if run.edges:
        return [common.SAMPLE_GRAPH]
    if len(shape) == 2 and shape[0] == shape[1]:
        text = "If this square matrix is mostly zeros, as a graph's adjacency matrix is, keep it sparse."
        return [
            replace(common.SPARSE_MATRIX, text=text),
            Advice(text="Store less, or sample from it.", changes_results=True),
        ]
    are_images = len(shape) > 2 and sum(size >= 16 for size in shape[1:]) > 1 and live[0].dtype != "uint8"
    narrower = ", or in a smaller type: " + "uint8 for images, or " * are_images + "float16"
    return [Advice(text=f"Store less{narrower * attribution.mostly_float32(live)}.", changes_results=True)]


def _checkpoint(run: Run, live: list[Tensors]) -> Claim | None:
    """A loaded file of about the size of the model's weights, without which the job fits."""
    loaded = [tensors for tensors in live if _LOADS.search(tensors.source or "")]
    is_a_copy = 0.4 < total(loaded) / max(1, total(run.live_as("weights"))) < 2.1  # perhaps in another precision
    if not is_a_copy or (run.needed or 0) - total(loaded) > run.room:
        return None
    name = _LOADS.findall(loaded[0].source or "")[0]
    who = f"`{name}`" if name else "A loaded file"
    summary = f"{who} keeps a {format_size(total(loaded))} copy of the weights on the GPU."
    advice = Advice(text='Give torch.load map_location="cpu".', changes_results=False)
    return Claim(Standing.WASTE, bulk.claim(run, "resident-data", loaded, summary, [advice]).finding)
