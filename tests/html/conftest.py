"""One headless Chromium, with no network, for all tests of the page."""

import itertools
import os
import shutil

import pytest

from whyoom.report.html import render

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


def missing(what):
    (pytest.fail if os.environ.get("BROWSER_REQUIRED") else pytest.skip)(f"the page's tests need {what}")


@pytest.fixture(scope="module")
def browser():
    """Its tests share one module, so that it is gone before tests that count child processes."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("chromium on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("the playwright package")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS.split())
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report or a file. The test then fails on any console message, dialog or request."""
    trouble, pages, numbers = [], [], itertools.count()

    def show(subject, **how):
        path = subject
        if not isinstance(subject, os.PathLike):
            path = tmp_path / f"page{next(numbers)}.html"
            path.write_text(render(subject))
        page = browser.new_page(**{"offline": True, "viewport": {"width": 1200, "height": 1600}} | how)
        pages.append(page)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("dialog", lambda dialog: (trouble.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield show
    for page in pages:
        page.close()
    assert trouble == []
