"""The report as one page that opens offline, and asks the network for nothing."""

import base64
import hashlib
from pathlib import Path

from whyoom import core
from whyoom.report import Report
from whyoom.report.html import layout, paints
from whyoom.report.html.markup import Markup, joined, tag

__all__ = ["framed", "render"]

_STYLES = ("theme.css", "page.css", "charts.css")
_SCRIPTS = ("common.js", "plot.js", "course.js", "tree.js", "page.js")
_SOURCES = {"simulate": "simulated", "record": "recorded", "snapshot": "PyTorch snapshot", "log": "error message"}
_FRAME = "width: 100%; height: 760px; border: 1px solid #8884; border-radius: 8px; resize: vertical"


def render(report: Report) -> str:
    style, script = _inlined(_STYLES), _inlined(_SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    command = report.charts.command if report.charts else None
    head = (
        Markup(f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'),
        tag("title", f"{command} - whyoom" if command else "whyoom report"),
        tag("style", style),
    )
    source = "comparison" if report.comparison else _SOURCES.get(report.source or "")
    header = tag("header", tag("b.brand", "whyoom"), source and tag("span.chip", source), tag("code", command))
    footer = tag("footer", f"Made by whyoom {core.__version__}")
    body = paints.definitions(), header, tag("main", layout.body(report)), footer, tag("script", script)
    page = joined(Markup("<!doctype html>"), tag("html", tag("head", head), tag("body", body), lang="en"))
    return page.encode("ascii", "xmlcharrefreplace").decode()  # safe in any locale, and however it is sent on


def framed(report: Report) -> str:
    """For a notebook: the page in a sandbox, which keeps its styles and scripts to itself."""
    page = render(report).replace("&", "&amp;").replace('"', "&quot;")
    return f'<iframe title="whyoom report" sandbox="allow-scripts" style="{_FRAME}" srcdoc="{page}"></iframe>'


def _inlined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((Path(__file__).parent / name).read_text(encoding="utf-8") for name in names))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
