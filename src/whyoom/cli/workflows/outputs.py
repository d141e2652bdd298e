"""The files that a command writes: checked before any work, and never replaced unasked."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from whyoom.cli.workflows.options import FilePath
from whyoom.core.errors import WhyoomError

if TYPE_CHECKING:
    from whyoom.report import Report

STDOUT = "-"

_NOTEBOOKS = ("ipykernel", "marimo")


def check(
    *,
    capture: FilePath | None = None,
    json: FilePath | None = None,
    html: FilePath | None = None,
    patch: FilePath | None = None,
    force: bool,
    inputs: Iterable[FilePath] = (),
) -> None:
    if capture is not None and (capture == STDOUT or _is_stream(capture)):
        raise WhyoomError("-o needs an ordinary file, since every process appends to it. Give a path: -o run.whyoom")
    printed = [flag for flag, given in (("--json", json), ("--html", html), ("--patch", patch)) if given == STDOUT]
    if printed[1:]:
        raise WhyoomError(f"{printed[0]} and {printed[1]} cannot both go to standard output. Give one of them a path.")
    taken = {os.path.realpath(path): "is the input" for path in inputs}
    for flag, given in (("-o", capture), ("--json", json), ("--html", html), ("--patch", patch)):
        if given is None or given == STDOUT or _is_stream(given):
            continue
        path = os.path.realpath(given)
        if problem := taken.get(path) or _obstacle(os.fspath(given), path):
            raise WhyoomError(f"{flag} {os.fspath(given)!r} {problem}. Give another path.")
        if os.path.exists(path) and not force:
            raise WhyoomError(f"{os.fspath(given)!r} already exists. Give {flag} another path, or -f to replace it.")
        taken[path] = f"is also given to {flag}"


def need_charts(html: FilePath | None) -> bool:
    """In a notebook any report may be shown as a page, by which time its capture is gone."""
    return html is not None or any(name in sys.modules for name in _NOTEBOOKS)


def write_report(report: "Report", *, json: FilePath | None = None, html: FilePath | None = None) -> None:
    try:
        if json is not None:
            from whyoom.report.json import dumps

            write(json, dumps(report))
    finally:  # one form failing must not lose the other
        if html is not None:
            from whyoom.report.html import render

            write(html, render(report))


def write(path: FilePath, text: str) -> None:
    text = text.rstrip("\n") + "\n"
    if path == STDOUT:
        sys.stdout.write(text)
        return
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: FilePath, error: OSError) -> WhyoomError:
    return WhyoomError(f"Cannot write {os.fspath(path)!r}: {error.strerror}. Give another path.")


def _is_stream(path: FilePath) -> bool:
    """Such as /dev/stdout or a pipe, which hold nothing that could be lost."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _obstacle(given: str, path: str) -> str | None:
    if os.path.isdir(path) or given.endswith(os.sep):
        return "is a folder"
    if not os.path.isdir(os.path.dirname(path)):
        return "is in a folder that does not exist"
    # Only trying tells: os.access knows nothing of names that are too long, or of most read-only file systems.
    existed = os.path.exists(path)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        if not existed:
            os.remove(path)
    except OSError as error:
        return f"cannot be written ({error.strerror})"
    return None
