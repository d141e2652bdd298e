"""The report for a terminal: the answer first, on one screen."""

import os
from typing import TextIO

from whyoom.report import Report, sections
from whyoom.report.terminal.drawing import draw
from whyoom.report.terminal.page import Page, Style, printable

__all__ = ["print_report", "printable", "render"]

_NARROWEST, _WIDEST = 60, 110


def render(report: Report, style: Style | None = None) -> str:
    page = Page(style or Style())
    for section in sections.of(report):
        draw(section.blocks, page)
        page.gap()
    return page.text()


def print_report(report: Report, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = render(report, _style(stream, encoding))
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def _style(stream: TextIO, encoding: str) -> Style:
    # Python writes UTF-8 in the C locale too, where the terminal may not read it.
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_CTYPE") or os.environ.get("LANG")
    blocks = encoding.lower().startswith("utf") and locale not in ("C", "POSIX")
    if not stream.isatty():
        return Style(blocks=blocks)
    try:
        columns = os.get_terminal_size(stream.fileno()).columns or Style.width
    except (OSError, ValueError):
        columns = Style.width
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(width=max(_NARROWEST, min(columns, _WIDEST)), colour=colour, blocks=blocks)
