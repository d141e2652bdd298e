"""Which releases of torch and Python whyoom works with."""

import re

OLDEST = "2.1"
NEWEST_KNOWN = "2.16"
NEWEST_KNOWN_PYTHON = "3.15"


def is_supported(version: str, oldest: str) -> bool:
    return _release(version) >= _release(oldest)


def is_newer(version: str, known: str) -> bool:
    return _release(version) > _release(known)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
