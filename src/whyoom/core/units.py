"""Sizes in bytes and times in seconds, to and from the text that people write."""

import re

from whyoom.core.errors import WhyoomError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(ib|i|b)?|(b))?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in `10GiB`, `10 GB` or `0`. GB is decimal; GiB and a bare G are binary."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise WhyoomError(f"{text!r} is not a size. Write it like 10GiB, '10 GB', 10015MiB or 0.")
    number, prefix, suffix, in_bytes = match.groups()
    if prefix:
        base = 1000 if (suffix or "").lower() == "b" else 1024
        return round(float(number) * int(base ** ("kmgt".index(prefix.lower()) + 1)))
    if not in_bytes and 0 < float(number) < MIB:  # nobody means a card of 24 bytes
        raise WhyoomError(f"{text!r} has no unit. Write it like {number}GiB or {number}MiB.")
    return round(float(number))


def format_size(size: float) -> str:
    """About three significant digits in binary units: `9.78 GiB`, `11.4 GiB`, `42 MiB`."""
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        value = size / unit
        if abs(value) >= 1:
            decimals = (abs(value) < 10) + (abs(value) < 100 and unit >= GIB)
            return f"{value:.{decimals}f} {name}"
    return f"{size:.0f} B"


def format_time(*seconds: float) -> str:
    """Two significant digits, and one unit for both ends of an interval: `41 min`, `8.1 to 12 ms`."""
    units = (86_400, 3, "days"), (3600, 1.5, "h"), (60, 1.5, "min"), (1, 1, "s"), (0.001, 0, "ms")
    unit, _, name = next(each for each in units if max(seconds) >= each[0] * each[1])
    return " to ".join(f"{float(f'{each / unit:.2g}'):,g}" for each in seconds) + f" {name}"
