"""A readable name for a kernel's symbol."""

import re

_OPENING = re.compile(r"(?:^|_)_Z(N?)")
_LENGTH = re.compile(r"L?(\d{1,4})")
_UNNAMED = ("_GLOBAL__N", "_INTERNAL")


def readable(symbol: str) -> str:
    """`ns::kernel<...>` for a C++ symbol, without its template arguments and parameters; any other as it is."""
    opening = _OPENING.search(symbol)
    if not opening:
        return symbol
    parts, position = [], opening.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
        if not opening[1]:  # not nested, so the parameters follow
            break
    name = "::".join(part for part in parts if not part.startswith(_UNNAMED))
    return name + "<...>" * symbol.startswith("I", position) if name else symbol
