"""Turns the events of earlier versions into today's. The reader then checks them like any others."""

from typing import Any

from whyoom.core.capture.events import KINDS, Event, Fact


def upgraded(fact: Fact) -> Event:
    """Version 1 had facts: a kind, which is now an event's code, and that event's fields by name."""
    kind: Any = KINDS.get(fact.kind)
    if kind is None:
        return fact
    event: Event = kind(fact.time, *(fact.data.get(name, kind._field_defaults.get(name)) for name in kind._fields[1:]))
    return event
