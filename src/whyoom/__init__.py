"""Will a PyTorch job fit on the GPU, where does the memory go, and what change makes it fit?"""

# Every process of a job imports this file, so it imports next to nothing until asked.
from whyoom import integrations as _integrations
from whyoom.core import __version__ as __version__
from whyoom.core import display as _display
from whyoom.core import libraries as _libraries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from whyoom.cli.workflows.explain import explain
    from whyoom.cli.workflows.fix import fix
    from whyoom.cli.workflows.simulate import simulate
    from whyoom.core.errors import WhyoomError
    from whyoom.recording import record
    from whyoom.remedies.checkpointing import checkpointed
    from whyoom.remedies.chunking import chunked
    from whyoom.report import Report

__all__ = ["Report", "WhyoomError", "checkpointed", "chunked", "explain", "fix", "record", "simulate"]

_HOMES = {
    "Report": "report",
    "WhyoomError": "core.errors",
    "checkpointed": "remedies.checkpointing",
    "chunked": "remedies.chunking",
    "explain": "cli.workflows.explain",
    "fix": "cli.workflows.fix",
    "record": "recording",
    "simulate": "cli.workflows.simulate",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'whyoom' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(f"whyoom.{_HOMES[name]}"), name)


def _as_text(report: "Report") -> str:
    from whyoom.report.terminal import render

    return render(report)


def _as_html(report: "Report") -> str:
    from whyoom.report.html import framed

    return framed(report)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_libraries.add_loader(_integrations.load)
_display.register("text", _as_text)
_display.register("html", _as_html)
