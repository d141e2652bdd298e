"""HTML from parts. All text passes through here, so none of it can become markup."""

import html
import json
from collections.abc import Iterable

from whyoom.core.units import format_size
from whyoom.report.terminal.page import printable


class Markup(str):
    """HTML that is safe as it stands."""


Content = str | None | Iterable["Content"]


def joined(*parts: Content) -> Markup:
    return Markup("".join(map(_markup, parts)))


def _markup(part: Content) -> str:
    if isinstance(part, str):
        return part if isinstance(part, Markup) else html.escape(printable(part))
    return "" if part is None else joined(*part)


def tag(selector: str, /, *children: Content, **attributes: str | int | None) -> Markup:
    """`tag("p.note", "text", aria_label="...")`. An attribute that is None is left out."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in given.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(*children)}</{name}>")


def size(count: int | None, name: str | None = None) -> Markup:
    """A size for people, with the exact one for programs. `name` is its key in the JSON."""
    if count is None:
        return Markup()
    return tag("data", format_size(count), value=count, title=f"{count:,} bytes", data_name=name)


def percent(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.3f}%"


def data(value: object) -> Markup:
    """For the scripts to read."""
    text = json.dumps(_plain(value), separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Markup(text), type="application/json")


def _plain(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, tuple):
        return list(map(_plain, value))
    fields = value if isinstance(value, dict) else vars(value)
    return {name: _plain(each) for name, each in fields.items() if each is not None}
