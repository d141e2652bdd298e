"""Draws each kind of block as lines of text."""

from whyoom.core.units import format_size
from whyoom.report import Share, blocks
from whyoom.report.blocks import Block
from whyoom.report.terminal.page import Page, Span

_SIZE_WIDTH, _BAR_WIDTH, _STACK_WIDTH, _CHANGE_WIDTH = 9, 20, 56, 11
_DIFFERENCES_SHOWN = 4
_DIFF_TONES: dict[str, blocks.Tone] = {"+": "good", "-": "bad", "@": "faint"}
# One mark for each part, so that a stacked bar reads without colour.
_BLOCKS = {"tensors": "█", "cache": "▓", "idle in graph pools": "▞", "other processes": "░", "free": "·", "": "▒"}
_LETTERS = {"tensors": "#", "cache": "=", "idle in graph pools": "~", "other processes": "o", "free": ".", "": "x"}


def draw(section: list[Block], page: Page) -> None:
    nested = max((len(each.size) for each in section if isinstance(each, blocks.Amount) and each.nested), default=0)
    for block in section:
        match block:
            case blocks.Headline(text, tone, sequel):
                page.paragraph(f"{text} {sequel}", tone)
            case blocks.Text(text, tone, lead):
                page.paragraph(text, tone, lead=lead)
            case blocks.Cause(name, summary):
                page.paragraph(f"Why: {name}. {summary}", "strong")
            case blocks.Source():
                _source(block, page)
            case blocks.Amount(size, text, detail):
                lead = f"    {size:>{nested}}  " if block.nested else f"  {size:>{_SIZE_WIDTH}}  "
                page.paragraph(text, lead=lead)
                if detail:
                    page.clipped(" " * len(lead) + detail.text, detail.tone)
            case blocks.Suggestion(number, text, effect, _, code):
                page.paragraph(f"{text} ({effect})", lead=f"  {number}. ")
                for line in code.split("\n") if code else ():
                    page.line(Span("     "), Span(line, "code"))
            case blocks.Patch(text):
                for line in text.removesuffix("\n").split("\n"):
                    page.line(Span(line.removesuffix("\r").expandtabs(4), _DIFF_TONES.get(line[:1], "plain")))
            case blocks.Command(text):
                page.line(Span("Next: ", "strong"), Span(text, "code"))
            case blocks.Table():
                _table(block, page)
            case blocks.Shares(shares, stacked):
                (_stacked_shares if stacked else _shares)(shares, page)
            case blocks.Trials():
                _trials(block, page)
            case blocks.Differences():
                _differences(block, page)
            case blocks.Gap():
                page.gap()


def _source(source: blocks.Source, page: Page) -> None:
    """The place is never cut off, since people paste it."""
    where, text = source
    if text and len(where or "") < page.style.width - 20:
        page.clipped(f"  {where or ''}  {text}", "code")
    else:
        page.line(Span(f"  {where}", "code"))


def _table(table: blocks.Table, page: Page) -> None:
    cells = [table.heads, *(row for row in table.rows if not isinstance(row, blocks.Source))]
    widths = [
        max(_SIZE_WIDTH * (side == ">"), *(len(row[column]) for row in cells if row), 0)
        for column, side in enumerate(table.align)
    ]
    for row in filter(None, [table.heads, *table.rows]):
        if isinstance(row, blocks.Source):
            _source(row, page)
        else:
            line = "".join(
                f"  {cell:{side}{width}}" for cell, side, width in zip(row, table.align, widths, strict=True)
            )
            if row is table.heads and table.align[0] == "<":  # a title, which stands out to the left
                line = line.replace(f"  {row[0]}", f"{row[0]}  ", 1)
            page.clipped(line.rstrip(), "strong" if row is table.heads else "plain")


def _shares(shares: tuple[Share, ...], page: Page) -> None:
    width = max(len(share.label) for share in shares)
    for share in shares:
        bar = Span(page.bar(share.fraction, _BAR_WIDTH), "code")
        page.line(Span(f"  {share.label:<{width}}  "), bar, *_figure(share))


def _stacked_shares(shares: tuple[Share, ...], page: Page) -> None:
    """One bar for the whole, rounded at each boundary so that the parts fill it, and a row for each part."""
    if not (total := sum(share.bytes for share in shares)):
        return
    symbols = _BLOCKS if page.style.blocks else _LETTERS
    marks = [symbols.get(share.label, symbols[""]) for share in shares]
    bar, reached = "", 0
    for share, mark in zip(shares, marks, strict=True):
        reached += share.bytes
        bar = bar.ljust(round(reached * _STACK_WIDTH / total), mark)
    page.line(Span("  ["), Span(bar, "code"), Span("]"))
    width = max(len(share.label) for share in shares)
    for share, mark in zip(shares, marks, strict=True):
        page.line(Span(f"   {mark}", "code"), Span(f" {share.label:<{width}}"), *_figure(share))


def _figure(share: Share) -> tuple[Span, Span]:
    return Span(f" {format_size(share.bytes):>9}"), Span(f"  {share.remark}" if share.remark else "", "faint")


def _trials(table: blocks.Trials, page: Page) -> None:
    page.gap()
    for value, needed, verdict, tone, host in table.trials:
        need, on_host = format_size(needed) if needed else "", f"  host {format_size(host)}" if host else ""
        page.line(Span(f"  {value:>9,}  {need:>9}  "), Span(f"{verdict:12}", tone), Span(on_host))
    page.gap()


def _differences(table: blocks.Differences, page: Page) -> None:
    width = page.style.width - 3 * _CHANGE_WIDTH
    page.line(Span(table.title.ljust(width), "strong"), Span(_cells("before", "after", "change"), "faint"))
    for row in table.rows if table.rows[0].kind in ("total", "host") else table.rows[:_DIFFERENCES_SHOWN]:
        name = row.name if len(row.name) <= width - 2 else "..." + row.name[5 - width :]
        change = f"{'+' if row.growth > 0 else ''}{format_size(row.growth)}" if row.growth else ""
        page.line(Span(f"  {name}".ljust(width) + _cells(format_size(row.before), format_size(row.after), change)))
        if row.why and row.kind == "line":
            page.paragraph(row.why, "faint", lead="    ")
    page.gap()


def _cells(*cells: str) -> str:
    return "".join(cell.rjust(_CHANGE_WIDTH) for cell in cells)
