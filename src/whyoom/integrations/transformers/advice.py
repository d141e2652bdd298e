"""Trainer keeps the logits of a whole evaluation."""

from whyoom.analysis.evidence.attribution import mostly
from whyoom.analysis.host_memory.use import Line
from whyoom.core import libraries
from whyoom.report import Advice, Tensors

_GATHER_LESS = "Give Trainer a preprocess_logits_for_metrics that keeps only what the metric needs, such as the argmax."


@libraries.register("advice")
def gathered(live: list[Tensors]) -> tuple[str, list[Advice]] | None:
    if not mostly(live, (each for each in live if (each.library or "").startswith("transformers/trainer"))):
        return None
    advice = [Advice(text=_GATHER_LESS, changes_results=False, results_checked=False)]
    return "Trainer gathers the predictions of the whole evaluation on the GPU", advice


@libraries.register("advice")
def for_line(line: Line, share: float) -> list[Advice] | None:
    if not (line.library or "").startswith("transformers/trainer"):
        return None
    return [Advice(text=_GATHER_LESS, changes_results=False, results_checked=False)]
