"""The keys and values that generation keeps for every token so far."""

from collections.abc import Iterator

from whyoom.analysis.causes import Claim, Standing, is_large
from whyoom.analysis.causes.runs import bulk, run_rule
from whyoom.analysis.evidence import attribution
from whyoom.analysis.evidence.card_run import Run
from whyoom.core.units import format_size
from whyoom.report import Advice

_ADVICE = (
    Advice(text="Generate fewer sequences at once, in several calls.", changes_results=True),
    Advice(text="Allow fewer new tokens, or shorter prompts.", changes_results=True),
)


@run_rule
def kv_cache(run: Run) -> Iterator[Claim]:
    cache = run.cache
    if not (cache and run.in_trouble):
        return
    size = sum(block.size for block in cache.blocks)
    made = [block._replace(request=cache.made, role="activations") for block in cache.blocks]
    live = list(attribution.group(made, run.timeline.header.cwd))
    summary = (
        f"The KV cache takes {format_size(size)}: {format_size(size // cache.length)} for each of {cache.length:,} "
        "positions. It grows with the batch, and with every token."
    )
    leads = is_large(run, size) and (run.needed or 0) - size <= run.room
    finding = bulk.claim(run, "kv-cache", live, summary, _ADVICE).finding
    yield Claim(Standing.WASTE if leads else Standing.BULK, finding)
