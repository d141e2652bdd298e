"""The charts and tables that need no script."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from whyoom.core.units import format_size
from whyoom.report import Device, Share
from whyoom.report.blocks import Differences, Trials
from whyoom.report.charts import ModuleCost, Segment, SegmentMap
from whyoom.report.comparison import Difference
from whyoom.report.html.markup import Content, Markup, joined, percent, size, tag
from whyoom.report.html.paints import rect
from whyoom.report.sections.cards import time_head, time_on
from whyoom.report.sections.processes import short_name
from whyoom.report.time import OnCard

_TILES = {
    "needed": "needed",
    "capacity": "capacity",
    "peak_allocated": "peak allocated",
    "peak_reserved": "peak reserved",
    "peak_total": "peak in nvidia-smi",
    "final_allocated": "allocated at the end",
    "final_reserved": "reserved at the end",
}
_DIFFERENCES_SHOWN, _PROCESSES_SHOWN = 8, 100
_SEGMENT_KEY = (("activations", "tensors"), ("cache", "gaps"))
_VERDICTS = {
    "fits": ("good", "fits"),
    "tight": ("warning", "tight"),
    "oom": ("bad", "does not fit"),
    "unknown": ("faint", "no verdict"),
}


def table(kind: str, heads: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", each, scope="col") for each in heads))) if heads else None
    body = (
        tag(
            "tr",
            tag("th", name, scope="row", colspan=None if cells else len(heads)),
            (tag("td", cell) for cell in cells),
        )
        for name, *cells in rows
    )
    return tag(f"table.{kind}", head, tag("tbody", body))


def _bar(*shapes: Content) -> Markup:
    return tag("svg.bar", shapes, aria_hidden="true")


def _limit(limit: int | None, scale: int) -> Content:
    at = percent(limit or 0, scale)
    return tag("line.limit", x1=at, x2=at, y1="-25%", y2="125%") if limit and limit <= scale else None


def gauge(name: str, needed: int | None, capacity: int | None) -> Markup:
    """The need against the limit."""
    if not needed or not capacity:
        return Markup()
    scale = max(needed, capacity)
    within, beyond = percent(min(needed, capacity), scale), percent(max(0, needed - capacity), scale)
    shapes = tag("rect.track", width="100%", height="100%"), tag("rect.within", width=within, height="100%")
    bar = _bar(shapes, rect("excess", beyond, within), _limit(capacity, scale))
    return tag("div.gauge", tag("span", name), bar, tag("span", size(needed), " of ", size(capacity)))


def tiles(device: Device) -> Markup:
    known = {name: count for name in _TILES if (count := getattr(device, name)) is not None}
    return tag("dl.tiles", (tag("div", tag("dt", _TILES[name]), tag("dd", size(known[name], name))) for name in known))


def shares(parts: tuple[Share, ...]) -> Markup:
    rows = (
        (each.label, _bar(rect(each.label, percent(each.fraction, 1))), size(each.bytes), each.remark) for each in parts
    )
    return table("shares", (), rows)


def whole_card(device: Device) -> Markup:
    """One bar, for shares that sum to the card."""
    *starts, whole = accumulate((share.bytes for share in device.shares), initial=0)
    parts = (
        rect(share.label, percent(share.bytes, whole), percent(start, whole), share.label)
        for share, start in zip(device.shares, starts, strict=True)
    )
    return tag("svg.whole", parts, aria_hidden="true")


def processes(device: Device) -> Markup:
    ranked = sorted(device.processes, key=lambda each: -(each.peak_reserved or 0))
    rows = (
        (
            (short_name(each), tag("span.faint", f" pid {each.pid}")),
            size(each.peak_allocated),
            size(each.peak_reserved),
            size(each.outside),
        )
        for each in ranked[:_PROCESSES_SHOWN]
    )
    rest = tag("p.faint", "--json lists them all.") if ranked[_PROCESSES_SHOWN:] else None
    return joined(table("processes", ("", "allocated", "reserved", "outside"), rows), rest)


def _length(seconds: float, longest: float) -> Markup:
    return tag("rect.within", width=percent(seconds, longest), height="100%")


def module_costs(modules: Sequence[ModuleCost]) -> Markup:
    longest, largest = max(each.time for each in modules), max(each.bytes for each in modules) or 1
    rows = (
        (
            each.name,
            _bar(_length(each.time, longest)),
            tag("data", f"{each.time:.0%}", value=f"{each.time:.4f}"),
            _bar(rect("activations", percent(each.bytes, largest))),
            size(each.bytes or None),
        )
        for each in modules
    )
    return table("costs", ("", "GPU time", "", "live at the peak", ""), rows)


def cards(known: Sequence[OnCard]) -> Markup:
    longest = max((card.total or card.step or 0 for card in known if card.verdict != "oom"), default=0)
    rows = []
    for card in sorted(known, key=lambda card: list(_VERDICTS).index(card.verdict)):
        tone, verdict = _VERDICTS[card.verdict]
        seconds = 0 if card.verdict == "oom" else card.total or card.step or 0
        time = (_bar(_length(seconds, longest)), tag("data", time_on(card), value=f"{seconds:.3g}"))
        spare = size(card.spare if card.verdict == "fits" else None)
        rows.append(
            (card.id, size(card.capacity), tag(f"span.{tone}", verdict), spare, *(time if seconds else ("", "")))
        )
    return table("cards", ("", "memory", "", "to spare", time_head(known), ""), rows)


def segment_map(mapped: SegmentMap) -> Markup:
    scale = max(mapped.requested or 0, *(segment.bytes for segment in mapped.segments))
    rows: list[Sequence[Content]] = [
        (size(segment.bytes), _segment(segment, scale), size(segment.largest_gap or None))
        for segment in mapped.segments
    ]
    if mapped.requested:
        rows.insert(0, ("The request", _bar(rect("excess", percent(mapped.requested, scale))), size(mapped.requested)))
    key = (tag("span", tag("svg.swatch", rect(paint, "100%")), name) for paint, name in _SEGMENT_KEY)
    more = f" Not drawn: {mapped.others:,} more, with {format_size(mapped.other_bytes)} in all." * bool(mapped.others)
    return joined(
        tag("p.faint", "A request needs one gap to itself, and a segment with any tensor in it cannot be freed.", more),
        tag("p.key", key),
        table("segments", ("segment", "", "largest gap"), rows),
    )


def _segment(segment: Segment, scale: int) -> Markup:
    """Tensors are drawn last and with an edge, since one too small to see can pin a whole segment."""
    shapes: dict[bool, list[Markup]] = {True: [], False: []}
    for offset, count, free, where in segment.stretches:
        title = f"{format_size(count)}: " + ("a gap" if free else f"tensors from {where}" if where else "tensors")
        shapes[free].append(
            rect("cache" if free else "activations", percent(count, scale), percent(offset, scale), title)
        )
    pins = tag("small", f"kept by tensors from {', '.join(segment.pinned_by)}") if segment.pinned_by else None
    return joined(_bar(shapes[True], tag("g.pins", shapes[False])), pins)


def trials(block: Trials) -> Markup:
    knob, tried, limit = block
    scale = max(limit or 0, *(trial.needed or 0 for trial in tried))
    rows = []
    for value, needed, verdict, tone, host in tried:
        bar = rect("activations" if tone == "good" else "excess", percent(needed or 0, scale))
        outcome = tag(f"span.{tone}", verdict), " ", ("host ", size(host)) if host else None
        rows.append((f"{value:,}", _bar(bar, _limit(limit, scale)), size(needed), outcome))
    caption = limit and tag("p.faint", "What each run needs. The dashed line is the limit, ", size(limit), ".")
    return tag(
        "section.panel", tag("h2", f"Values of {knob} that were run"), caption or None, table("trials", (), rows)
    )


def differences(block: Differences) -> Markup:
    shown = block.rows[:_DIFFERENCES_SHOWN]
    scale = max(max(each.before, each.after) for each in shown)
    heads = ("", "before, and after below it", "before", "after", "change")
    rows = (_difference(each, scale) for each in shown)
    return tag("section.panel", tag("h2", block.title), table("differences", heads, rows))


def _difference(row: Difference, scale: int) -> Sequence[Content]:
    bars = _bar(rect("outside", percent(row.before, scale))), _bar(rect("activations", percent(row.after, scale)))
    change = tag("b", "+" * (row.growth > 0), size(row.growth or None, "growth"))
    return (row.name, row.why and tag("small", row.why)), bars, size(row.before), size(row.after), change
