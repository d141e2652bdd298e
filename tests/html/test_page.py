"""The page, in a browser."""

import json
import pickle
import re
from dataclasses import replace

import nullgpu
import pytest
import support
from analysis.scripted import Job, training
from charted_jobs import charted, fragmented, leaking, long_rollout, too_large
from importers.oom_samples import FULL, TRACEBACK, report_on
from importers.snapshot_samples import two_devices

from whyoom.analysis.comparison import compare
from whyoom.cli.workflows import explain
from whyoom.core.units import GIB, MIB, format_size
from whyoom.report.fit import Fit, Trial
from whyoom.report.json import dumps

MARKUP = "</script><img src=x onerror=alert(1)>"
ESCAPES, ESCAPES_SHOWN = "\x1b[2J\x1b]0;x\x07", r"\x1b[2J\x1b]0;x\x07"
SCRIPT = f"""
import os, torch
net = torch.nn.Sequential()
net.add_module({MARKUP + ESCAPES!r}, torch.nn.Linear(8, 4096))
net.cuda()
net(torch.zeros(int(os.environ.get("ROWS", 100_000)), 8, device="cuda")).sum().backward()  # <!-- {MARKUP}
"""


def figures(page, selector):
    """By name, the exact sizes under these elements."""
    read = "all => all.map(each => [each.dataset.name, +(each.value ?? each.querySelector('data').value)])"
    return dict(page.locator(selector).evaluate_all(read))


def readout(page):
    return figures(page, ".readout tr")


def view(page):
    return [float(end) for end in page.locator(".course[data-view]").get_attribute("data-view").split()]


def spot(page, selector):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_its_figures_are_those_of_the_json(show):
    report = charted(too_large())
    [device], page = json.loads(dumps(report))["devices"], show(report)
    names = ("needed", "capacity", "peak_allocated", "peak_reserved", "peak_total")
    assert figures(page, ".tiles data") == {name: device[name] for name in names}
    assert {role: readout(page).get(role, 0) for role in device["by_role"]} == device["by_role"]
    assert page.locator(".cell").first.get_attribute("data-bytes") == str(device["peak_allocated"])
    sizes = [0, 1023, 1280, 2560, 10752, 11776, MIB - 1, 9 * GIB // 8, 11 * GIB // 8, 41 * GIB // 4, 5000 * GIB]
    assert page.evaluate("sizes => sizes.map(formatSize)", sizes) == list(map(format_size, sizes))


def test_hover_reads_out_a_moment_and_a_drag_zooms(show):
    page = show(charted(long_rollout(5000)))
    x, y = spot(page, ".plot .dot")
    page.mouse.move(x - 200, y + 100)
    assert "in the first PPO rollout" in page.inner_text(".readout")
    assert GIB <= readout(page)["allocated"] <= GIB + 300 * MIB
    page.mouse.down()
    page.mouse.move(x + 3, y + 100)
    assert readout(page)["activations"] == 601 * MIB
    page.mouse.up()
    start, end = view(page)
    assert 0.2 < end - start < 0.35
    assert spot(page, ".plot .dot")[0] > x
    page.get_by_role("button", name="All", exact=True).click()
    assert view(page) == [0, 1]


def test_the_keyboard_alone_works_both_charts(show):
    page = show(charted(too_large()))
    while not page.evaluate("document.activeElement.matches('.plot')"):
        page.keyboard.press("Tab")
    peak = readout(page)["allocated"]
    page.keyboard.press("ArrowLeft")
    assert readout(page)["allocated"] == peak - 100 * MIB
    page.keyboard.press("+")
    assert view(page)[1] - view(page)[0] == pytest.approx(0.5)
    page.keyboard.press("0")
    assert view(page) == [0, 1]
    while page.evaluate("document.activeElement.ariaLabel") != "net.1, 6.00 GiB":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.locator(".cell").first.inner_text() == "6.00 GiB net.1"
    assert "[1000, 99] float32" in page.inner_text(".leaves")
    assert "y = f(x)" in page.inner_text(".leaves")
    page.keyboard.press("Escape")
    assert page.locator(".cell").first.inner_text().endswith(" net")
    page.get_by_role("button", name="By line").click()
    assert page.locator(".cell[aria-label='train.py:5, 12.1 GiB']").count() == 1


def test_without_scripts_it_says_what_the_terminal_says_and_the_answer_first(show):
    report = charted(too_large())
    text = " ".join(show(report, java_script_enabled=False).inner_text("main").split())
    main = report.findings[0]
    said = [str(report).splitlines()[0], main.summary, *(each.text for each in main.advice[:1]), "peak allocated"]
    places = [text.index(each) for each in [*said, *report.notes]]
    assert places == sorted(places)


def test_a_forecast_is_drawn_to_the_step_that_fails(show):
    report = charted(leaking())
    page = show(report)
    page.mouse.move(*spot(page, ".plot .dot.bad"))
    assert f"fails near step {report.oom.step:,}" in page.text_content(".plot")
    assert readout(page)["forecast"] == pytest.approx(10 * GIB, rel=0.02)
    step = re.search(r"Forecast for step ([\d,]+)", page.inner_text(".readout"))[1]
    assert int(step.replace(",", "")) == pytest.approx(report.oom.step, rel=0.02)


def test_it_follows_the_systems_theme_until_told_otherwise(show):
    page = show(charted(fragmented()), color_scheme="dark")

    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    assert is_dark()
    page.get_by_role("button", name="Light or dark").click()
    assert not is_dark()


def test_every_kind_of_report_shows_its_own_part_and_fits_a_phone(show, tmp_path):
    (tmp_path / "snapshot").write_bytes(pickle.dumps(two_devices()))
    small, large = charted(training(weights=MIB, activations=GIB)), charted(too_large())
    tried = (Trial(value=900, verdict="oom", needed=12 * GIB), Trial(value=50, verdict="fits", needed=GIB))
    workers = too_large()
    workers.pid = 2
    workers.context(GIB // 2)
    workers.alloc(MIB, device=1)
    for report, selector, words in [
        (charted(fragmented()), ".segments", "kept by tensors from train.py:7"),
        (charted(workers, cards=2), ".processes >> nth=0", "pid 2"),
        (charted(Job()), "h1", "Test Card"),
        (replace(small, fit=Fit(knob="env:BATCH", value=50, tried=tried)), ".trials", "does not fit"),
        (compare(small, large, ("a", "b")), ".differences >> nth=1", "+11.0 GiB"),
        (report_on(TRACEBACK + FULL), ".shares", "other processes"),
        (explain.read(tmp_path / "snapshot", charts=True), ".readout", "142 MiB"),
    ]:
        page = show(report, viewport={"width": 360, "height": 700})
        assert words in page.inner_text(selector)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, selector
        page.close()


def test_in_a_notebook_it_keeps_to_its_frame(show, tmp_path):
    report = charted(too_large(module='a&lt;"b'))
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<h1>Mine</h1><div hidden>{report._repr_html_()}</div>")  # as in a tab that is not in front
    page = show(notebook)
    frame = page.frame_locator("iframe")
    frame.locator(".icicle .cell").first.wait_for(state="attached")
    page.evaluate("document.querySelector('div').hidden = false")
    frame.locator(".icicle", has_text='a&lt;"b').wait_for(timeout=10_000)
    assert frame.locator("h1").inner_text().endswith(str(report).splitlines()[0])
    assert page.locator("style, script").count() == 0
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None


def test_the_users_names_stay_text_in_the_page_and_the_terminal(tmp_path, show):
    name = f"{MARKUP}{ESCAPES}.py"  # a file in a folder named "<"
    run = support.simulate(tmp_path, SCRIPT, "--memory", "1GiB", "--html", "page.html", name=name)
    assert run.status == 1, run
    assert all(line.isprintable() for line in (run.stdout + run.stderr).split("\n"))
    page = show(tmp_path / "page.html")
    for text in (run.stdout, page.inner_text(".pair"), page.inner_text(".leaves")):
        assert f"{MARKUP}{ESCAPES_SHOWN}.py:5" in " ".join(text.split())
        assert f"{MARKUP}{ESCAPES_SHOWN} (Linear)" in " ".join(text.split())
    assert page.locator("img").count() == 0
    assert ESCAPES_SHOWN in page.title()
    assert page.get_attribute("data[data-name=needed]", "value") == str(run.json["devices"][0]["needed"])


def test_compare_draws_both_runs(tmp_path, show):
    capture = support.ROOT / "tests/capture/version1.whyoom"
    assert support.whyoom("compare", "--html", "page.html", capture, capture, cwd=tmp_path).status == 0
    assert show(tmp_path / "page.html").locator(".plot").count() == 2


@pytest.mark.slow
def test_fit_draws_its_trials_and_the_run_that_it_chose(tmp_path, show):
    support.write(tmp_path / "train.py", SCRIPT)
    run = support.reported(
        "fit", "--vary", "env:ROWS", "--memory", "2GiB", "--html", "fit.html", "train.py", cwd=tmp_path
    )
    page = show(tmp_path / "fit.html")
    assert page.locator(".trials tr").count() == len(run.json["fit"]["tried"]) > 1
    assert page.get_attribute("[data-name=allocated] data", "value") == str(run.json["devices"][0]["peak_allocated"])


@pytest.mark.slow
def test_record_draws_a_real_failure(tmp_path, show):
    support.write(tmp_path / "train.py", SCRIPT)
    run = support.reported("record", "--html", "page.html", "train.py", cwd=tmp_path, env=nullgpu.environment(mib=1024))
    assert run.status == 1, run
    page = show(tmp_path / "page.html")
    page.wait_for_selector(".plot .failure", state="attached")
    [device] = run.json["devices"]
    assert figures(page, ".tiles data")["peak_allocated"] == device["peak_allocated"]
    assert {role: readout(page).get(role, 0) for role in device["by_role"]} == device["by_role"]
