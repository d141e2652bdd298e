"""The knobs that a run reached."""

from whyoom.analysis.evidence.attribution import relative
from whyoom.analysis.replay.timeline import Timeline
from whyoom.core import libraries
from whyoom.core.capture import events
from whyoom.report.fit import Knob


def of(timeline: Timeline) -> tuple[Knob, ...]:
    """The frameworks' own first. Of a knob with several values, as with two data loaders, the first counts."""
    found: dict[str, Knob] = {}
    for _, name, value, whole, where in timeline.said(events.Knob):
        if name not in found or found[name].value is None:
            where, meaning = where and relative(where, timeline.header.cwd), libraries.knob(name).meaning or None
            found[name] = Knob(knob=name, value=value, whole=whole, where=where, meaning=meaning)
    return tuple(sorted(found.values(), key=lambda knob: knob.meaning is None))
