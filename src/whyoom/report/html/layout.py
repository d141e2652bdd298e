"""What comes where on the page: the answer, its reasons and the advice, then the charts."""

from collections.abc import Iterator

from whyoom.report import Device, Report, sections
from whyoom.report.charts import CardCharts
from whyoom.report.html import figures
from whyoom.report.html.drawing import drawn
from whyoom.report.html.markup import Content, Markup, data, joined, size, tag
from whyoom.report.sections import Place, Section
from whyoom.report.sections.cards import alike

_DEVICES_OPEN = 2


def body(report: Report) -> Markup:
    return joined((_comparison if report.comparison else _run)(report, sections.of(report)))


def _at(place: Place, said: list[Section]) -> Markup:
    return joined(drawn(section.blocks) for section in said if section.place == place)


def _run(report: Report, said: list[Section]) -> Iterator[Content]:
    search, why = _at("search", said), _at("why", said)
    yield search and tag("section.answer.search", search)
    yield tag("section.answer", _at("answer", said), _gauges(report))
    yield tag("div.pair", _panel(why), _panel(_at("try", said), "try"))
    yield None if why else _notes(said)  # with no cause to give, they are what explains the figures
    peak = Markup() if report.host.peak is None else tag("p", "Host memory: ", size(report.host.peak), ".")
    on_host = _panel(_at("host", said) or peak)
    host_first = bool(report.findings) and report.findings[0].device == "host"
    yield (on_host, _devices(report)) if host_first else (_devices(report), on_host)
    yield _time_and_cards(report)
    yield (_panel(drawn(section.blocks)) for section in said if section.place == "more")
    yield _notes(said) if why else None


def _time_and_cards(report: Report) -> Iterator[Content]:
    if report.charts and report.charts.modules:
        caption = tag("p.faint", "Forward and backward together. A * stands for each member of a list.")
        yield _panel(joined(tag("h2", "Where the time goes"), caption, figures.module_costs(report.charts.modules)))
    if report.cards and any(device.needed for device in report.devices):
        title = tag("h2", "All cards ", tag("span.faint", "judged from this run"))
        yield tag("details.panel", tag("summary", title), figures.cards(report.cards))


def _comparison(report: Report, said: list[Section]) -> Iterator[Content]:
    assert report.comparison
    names = {"Before": report.comparison.before, "After": report.comparison.after}
    tables = [block for section in said if section.place == "more" for block in section.blocks]
    yield tag("section.answer", _at("answer", said)), drawn(tables[:1])
    if report.charts:
        for (side, name), cards in zip(names.items(), (report.charts.earlier, report.charts.cards), strict=True):
            for card in cards:
                title = f"{side}: {name}" + (f", GPU {card.index}" if cards[1:] else "")
                yield _panel(joined(tag("h2", title), _course(card)) if card.course else Markup())
    yield drawn(tables[1:]), _notes(said)


def _panel(content: Markup, kind: str = "") -> Content:
    return tag(f"section.panel.{kind}", content) if content else None


def _notes(said: list[Section]) -> Content:
    notes = _at("notes", said)
    return notes and tag("section.notes", tag("h2", "Notes"), notes)


def _gauges(report: Report) -> Content:
    gauges = [figures.gauge(label, device.needed, device.capacity) for device, label in alike(report)]
    return tag("div.gauges", gauges, figures.gauge("Host", report.host.peak, report.host.capacity))


def _devices(report: Report) -> Iterator[Content]:
    cards = {card.index: card for card in report.charts.cards} if report.charts else {}
    used = [each for each in alike(report) if each.device.shares]
    for number, (device, label) in enumerate(used):
        title = tag("h2", f"{label} ", tag("span.faint", None if device.name == "GPU" else device.name))
        opened = number < _DEVICES_OPEN or (report.oom is not None and report.oom.device == device.index)
        parts = _device(report, device, cards.get(device.index))
        yield tag("details.panel.device", tag("summary", title), parts, open="" if opened else None)


def _device(report: Report, device: Device, card: CardCharts | None) -> Iterator[Content]:
    if report.source == "log":
        yield tag("h3", "At the failure"), figures.whole_card(device), figures.shares(device.shares)
        return
    yield figures.tiles(device)
    if card and card.course:
        yield tag("h3", "Memory over time"), _course(card)
    if card and card.segments:
        moment = "at the failure" if card.segments.requested else "when the snapshot was taken"
        yield tag("h3", f"Segments {moment}"), figures.segment_map(card.segments)
    moment = "When the snapshot was taken" if device.peak_allocated is None else "At the peak"
    moment += " so far" * report.partial
    yield tag("h3", ", ".join(filter(None, (moment, device.peak_when)))), figures.shares(device.shares)
    if card and card.by_line:
        trees = {"By module": card.by_module, "By line": card.by_line}
        yield tag("h3.scripted", "What is live then"), tag("div.tree", data(trees))
    if device.processes[1:] or (report.devices[1:] and device.processes):
        yield tag("h3", "Processes, at their peaks"), figures.processes(device)


def _course(card: CardCharts) -> Markup:
    caption = "Allocations and frees in their order, spaced so that short phases and brief peaks show."
    failure = card.course.failure if card.course else None
    if card.source == "record":
        caption += " This is a replay of the recording, so it may differ a little from the measured peaks."
        caption += " It counts the request that failed, and they do not." * (failure is not None)
    elif card.source == "simulate" and failure is not None:
        caption += " Any part past the failure is as on a larger card."
    return joined(
        tag("noscript", tag("p.faint", "This chart needs JavaScript.")),
        tag("div.course", data({"course": card.course, "capacity": card.capacity})),
        tag("p.faint.scripted.caption", caption),
    )
