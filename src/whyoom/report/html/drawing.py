"""Draws each kind of block as HTML."""

import re
from collections.abc import Iterable

from whyoom.report import blocks
from whyoom.report.blocks import Block
from whyoom.report.html import figures
from whyoom.report.html.markup import Content, Markup, joined, tag

_MARKS = {"good": "\N{CHECK MARK}", "warning": "!", "bad": "\N{MULTIPLICATION X}"}
_WHOLE = re.compile(r"(\b[\d.,]+ (?:[KMGT]i)?B\b|(?<!\S)--[\w-]{1,24})")
_NAME = re.compile(r"`([^`]+)`")


def drawn(section: Iterable[Block]) -> Markup:
    return joined(map(_block, section))


def _block(block: Block) -> Content:
    match block:
        case blocks.Headline(text, tone, sequel):
            mark = tag("span.mark", _MARKS[tone], aria_hidden="true") if tone in _MARKS else None
            return tag(f"h1.{tone}", mark, tag("span", _set(text), " ", sequel and tag("span.sequel", _set(sequel))))
        case blocks.Text(text, tone, lead) if lead.strip():
            return _item(lead.strip().replace("-", "\N{BULLET}"), _set(text), tone)
        case blocks.Text(text, tone):
            return tag("h2" if tone == "strong" else f"p.{tone}", _set(text))
        case blocks.Cause(name, summary):
            return tag("h2", f"Why: {name}"), tag("p.cause", _set(summary))
        case blocks.Source(where, text):
            return tag("code.block", "  ".join(filter(None, (where, text))))
        case blocks.Amount(size, text, detail):
            below = detail and tag("code.block" if detail.tone == "code" else "p.faint", detail.text)
            return _item(size, _set(text)), below
        case blocks.Suggestion(number, text, effect, changes_results, code):
            chip = tag("span.chip.changes" if changes_results else "span.chip.same", effect)
            return _item(str(number), (_set(text), " ", chip), "advice"), code and tag("code.block", code)
        case blocks.Patch(text):
            return tag("code.block.patch", text)
        case blocks.Command(text):
            return tag("p.row", tag("span.strong", "Next:"), tag("code", text))
        case blocks.Table(_, rows, heads):
            return figures.table(
                "plain", heads, ([_block(row)] if isinstance(row, blocks.Source) else row for row in rows)
            )
        case blocks.Shares(shares):
            return figures.shares(shares)
        case blocks.Trials():
            return figures.trials(block)
        case blocks.Differences():
            return figures.differences(block)
        case blocks.Gap():
            return None


def _item(lead: str, words: Content, kind: str = "") -> Markup:
    return tag(f"p.item.{kind}", tag("b", lead), " ", tag("span", words))


def _set(text: str) -> Markup:
    """Names are set as code. A size stays with its unit, and a flag with its dashes."""
    return joined(tag("code", part) if index % 2 else _unbroken(part) for index, part in enumerate(_NAME.split(text)))


def _unbroken(text: str) -> Markup:
    return joined(tag("span.unbroken", piece) if index % 2 else piece for index, piece in enumerate(_WHOLE.split(text)))
