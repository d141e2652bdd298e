"""The answer of `whyoom fix`: the change, the patch and the command, or else what was tried."""

import shlex

from whyoom.core import secrets
from whyoom.core.units import format_size
from whyoom.report import Report
from whyoom.report.blocks import Blocks, Gap, Headline, Patch, Suggestion, Text
from whyoom.report.fix import INTERRUPTED, Attempt, Fix
from whyoom.report.sections import answer as verdicts

_OUTCOMES = {"fits": "fits", "tight": "too tight to rely on", "oom": "does not fit", "unknown": "no verdict"}


def answer(report: Report) -> Blocks:
    fix = report.fix
    assert fix is not None
    if fix.changes:
        yield from _found(report, fix)
    elif fix.before.verdict == "fits" and not report.over_budget:
        yield Headline("No change is needed.", "good")
    elif fix.before.verdict == "unknown" and not fix.tried:
        yield Headline("Nothing was changed, since the job gives no verdict as it is.", "warning")
    else:
        yield from _not_found(report, fix)


def _found(report: Report, fix: Fix) -> Blocks:
    count = f"{len(fix.changes)} changes" if fix.changes[1:] else "one change"
    if report.verdict == "fits":
        yield Headline(f"Fits on {verdicts.card_name(report, report.devices[0])} with {count}.", "good")
    else:
        yield Headline(f"With {count}, what ran fits, but there is no verdict.", "warning")
        yield from verdicts.doubts(report)
    before, sizes = fix.before, []
    if fix.needed and before.needed and (fix.needed < 0.99 * before.needed or not report.host.capacity):
        sizes.append(f"{format_size(fix.needed)} in place of {format_size(before.needed)}")
    if report.host.peak and before.host and abs(report.host.peak - before.host) > max(before.host / 4, 2**30):
        sizes.append(f"{format_size(report.host.peak)} of host memory in place of {format_size(before.host)}")
    cause = f" The cause was {fix.cause}." if fix.cause else ""
    yield Text(f"It needs {', and '.join(sizes) or format_size(fix.needed or 0)}{_pace(fix.extra_time or 1)}.{cause}")
    yield Gap()
    for number, change in enumerate(fix.changes, 1):
        same = "same results" + " in distribution" * change.in_distribution
        effect = "changes results" if change.changes_results else same
        yield Suggestion(number, change.text, effect, bool(change.changes_results), None)
    if fix.patch:
        yield Gap()
        yield Patch(fix.patch)


def _pace(ratio: float) -> str:
    if 0.95 < ratio < 1.02:
        return ""
    if ratio >= 2:
        return f", and takes about {ratio:.1f} times as long"
    return f", and is about {ratio - 1:.0%} slower" if ratio > 1 else f", and takes about {1 - ratio:.0%} less time"


def _not_found(report: Report, fix: Fix) -> Blocks:
    if report.ending == "interrupted" or any(each.dropped == INTERRUPTED for each in fix.tried):
        yield Headline("The search was interrupted before a change was found.", "warning")
        return
    kind = "change that keeps results" if fix.held_back else "change"
    yield Headline(f"No {kind} was found to make it fit.", "warning" if fix.before.verdict == "tight" else "bad")
    if not fix.tried:
        yield Text("On paper, none of those that apply to this job comes near, so none was run.")
    if fix.held_back:
        yield Text("Without --keep-results, this is next: " + " ".join(change.text for change in fix.held_back))


def tried(report: Report) -> Blocks:
    fix = report.fix
    assert fix is not None
    others = [each for each in fix.tried if each.changes != fix.changes]
    if others:
        yield Text("Also tried" if fix.changes else "Tried", "strong")
    for attempt in others:
        yield Text(f"{' '.join(change.text for change in attempt.changes)} {_outcome(report, attempt)}", lead="  - ")
    if fix.short_of_ram and fix.ram_needed:
        whose = "--ram gives" if report.host.capacity else "this machine has"
        ram, texts = format_size(fix.ram_needed), " ".join(change.text for change in fix.short_of_ram)
        yield Text(f"This should keep results, but needs about {ram} of RAM, more than {whose} to spare: {texts}")
        yield Text("If the job's own machine has that much, give its size with --ram.")
    if fix.smallest_card and (fix.changes_results or not fix.changes):
        yield Text(f"On paper, the smallest known card that takes the job as it is: {fix.smallest_card}.")
    if fix.cards and (fix.changes_results or not fix.changes):
        yield Text(f"On paper, {fix.cards:,} of these cards take the job as it is. --world {fix.cards} checks that.")
    if others and not fix.changes:
        yield Gap()
        yield Text("The run that came nearest", "strong")


def _outcome(report: Report, attempt: Attempt) -> str:
    if attempt.dropped:
        return attempt.dropped
    host = f", and {format_size(attempt.host)} on the host" if report.host.capacity and attempt.host else ""
    return f"Needs {format_size(attempt.needed or 0)}{host}: {_OUTCOMES[attempt.verdict]}."


def next_steps(report: Report) -> Blocks:
    fix = report.fix
    assert fix is not None
    runs = fix.runs
    yield Text(f"The changed job was simulated; that took {runs} runs in all. Your files are as they were.", "faint")
    if fix.patch and fix.patch_file:
        unsafe = ["--unsafe-paths"] * ("--- a/../" in fix.patch)
        yield Text("Apply the patch:")
        yield Patch("  " + shlex.join(["git", "apply", *unsafe, fix.patch_file]))
    elif fix.patch:
        yield Text("Make the edit above, or add --patch FILE to save it for `git apply`.")
    start = ["python"] * (fix.command[0] == "-m" or fix.command[0].endswith(".py"))
    start += ["jupyter", "execute"] * fix.command[0].endswith(".ipynb")
    start += ["bash"] * fix.command[0].endswith(".sh")
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in fix.environment.items())
    yield Text(f"{'Then run' if fix.patch else 'Run'}{'' if fix.is_new_command else ' it as before'}:")
    yield Patch("  " + variables + shlex.join([*start, *fix.command]))
    if any(secrets.MASK in word for word in fix.command):
        yield Text(secrets.NOTE)
