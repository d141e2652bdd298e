"""Lines of terminal text. All text passes through here, so none of it can carry an escape."""

import re
import textwrap
from typing import NamedTuple

from whyoom.report.blocks import Tone

_COLOURS = {"strong": "1", "faint": "2", "good": "1;32", "warning": "1;33", "bad": "1;31", "code": "36"}
_EIGHTHS = " ▏▎▍▌▋▊▉"
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[KMGT]i)?B\b)")
_GLUE = "\N{NO-BREAK SPACE}"


def printable(text: str) -> str:
    """`text` on one line, with control and direction characters spelled out, such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Style:
    width = 80

    def __init__(self, *, width: int = width, colour: bool = False, blocks: bool = True) -> None:
        self.width, self.colour, self.blocks = width, colour, blocks


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"


class Page:
    def __init__(self, style: Style) -> None:
        self.style = style
        self._lines: list[str] = []

    def line(self, *spans: Span) -> None:
        """One line, however long: for table rows, and for commands, which must survive being pasted."""
        self._lines.append("".join(self._paint(printable(text), tone) for text, tone in spans).rstrip())

    def paragraph(self, text: str, tone: Tone = "plain", *, lead: str = "") -> None:
        """Wrapped text that hangs after `lead`. A size stays with its unit."""
        lines = textwrap.wrap(
            _BEFORE_UNIT.sub(_GLUE, printable(text)),
            self.style.width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )
        self._lines += [self._paint(line.replace(_GLUE, " "), tone) for line in lines]

    def clipped(self, text: str, tone: Tone = "plain") -> None:
        text, width = printable(text), self.style.width
        self.line(Span(text if len(text) <= width else text[: width - 3] + "...", tone))

    def bar(self, fraction: float, width: int) -> str:
        if not self.style.blocks:
            return ("#" * round(fraction * width)).ljust(width)
        whole, part = divmod(round(fraction * width * 8), 8)
        return ("█" * whole + _EIGHTHS[part].strip()).ljust(width)

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def text(self) -> str:
        return "\n".join(self._lines).rstrip()

    def _paint(self, text: str, tone: Tone) -> str:
        return f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if self.style.colour and tone != "plain" and text else text
