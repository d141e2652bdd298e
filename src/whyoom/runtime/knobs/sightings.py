"""Tells the capture that the script reached a knob."""

from whyoom.runtime.process import session

_MOST = 600  # a script could make up names without end
_told: set[tuple[str, int | None]] = set()


def saw_flag(flag: str, value: object, *, bare: bool = False) -> None:
    """As a parser gave it to the script. `bare` is for one that takes no value."""
    saw(f"arg:{flag}", value)
    is_a_switch = type(value) is bool or (type(value) is str and value.startswith("cuda"))
    if is_a_switch and (key := (f"{flag}={value}", None)) not in _told and len(_told) < 2 * _MOST:
        from whyoom.core.capture.events import Switch

        _told.add(key)
        session.write(Switch, flag, str(value), bare)


def saw(knob: str, value: object, *, whole: int | None = None, changed: bool = False) -> None:
    """`value` is the one in force. Knobs that are not whole numbers matter only when `changed`."""
    number = int(value) if isinstance(value, str) and value.isascii() and value.isdigit() else value
    known = number if type(number) is int else None
    if (knob, known) in _told or not (changed or (known is not None and len(_told) < _MOST)):
        return
    from whyoom.core.capture.events import Knob
    from whyoom.runtime.process import frames

    _told.add((knob, known))
    out = session.writer()
    out.write(Knob(out.now(), knob, known, whole, frames.caller()))
