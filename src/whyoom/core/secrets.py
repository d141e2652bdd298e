"""Masks the values of flags and variables that name a token, key, password or secret, in all that people may share."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Sequence

MASK = "<masked>"
NOTE = f"{MASK} stands for a secret. Put its value back before you run a command from here."

# --hf-token, db.password, AWS_ACCESS_KEY_ID and apiKey, but not --max-tokens, --tokenizer or --key-dim.
_NAME = r"[\w.-]{0,80}?(?:token|(?<!mon)(?<!tur)key(?:[_-]id)?|(?:passw(?:or)?d|passphrase|secret)[\w-]{0,40})"
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s"']+)"""
_ASSIGNED = rf"(?i)((?<![\w.-]){_NAME}=|(?<!\S)--?{_NAME} +(?!--)|://[^\s/:@]*:(?=[^\s/@]+@))((?<=:)[^@]+|{_VALUE})"
_LITERAL = rf"""(?i)((?<![\w.-]){_NAME}["']?\]?\s*[=:]\s*["'])[^\s"']{{16,}}"""
_SHORTEST = 8  # of a value that is looked for in other text; shorter ones would be found by chance


def in_words(words: Sequence[str]) -> list[str]:
    """Of a command."""
    masked = []
    for before, word in zip(("", *words), words, strict=False):
        if re.fullmatch(rf"(?i)--?{_NAME}", before) and not word.startswith("--"):
            masked.append(MASK)
        elif assigned := re.match(rf"(?i)(?:\w+:|[+~]+)?{_NAME}=(?=.)", word):
            masked.append(assigned[0] + MASK if before != "-c" else _in_command(word))
        else:
            masked.append(_in_command(word))
    return masked


def in_text(text: str) -> str:
    """A message or a line of code, which may quote this process's secrets."""
    for value in _own_values():
        text = text.replace(value, MASK)
    return re.sub(_LITERAL, rf"\1{MASK}", text) if "=" in text or ":" in text else text


def _in_command(text: str) -> str:
    return re.sub(_ASSIGNED, rf"\1{MASK}", text)


@functools.cache
def _own_values() -> list[str]:
    variables = [f"{name}={value}" for name, value in os.environ.items() if not name.startswith("WHYOOM_")]
    return _values([*sys.orig_argv, *variables])


def _values(words: Sequence[str]) -> list[str]:
    found = (value for pair in zip(words, in_words(words), strict=True) for value in _hidden(*pair))
    # A secret has digits or capitals, or is long. `observation.images.front` is the key of a batch.
    likely = {each for each in found if len(each) >= _SHORTEST and not re.fullmatch(r"[a-z_./]{1,31}", each)}
    return sorted(likely, key=len, reverse=True)


def _hidden(word: str, masked: str) -> Iterable[str]:
    match = word != masked and re.fullmatch("(.*?)".join(map(re.escape, masked.split(MASK))), word, re.DOTALL)
    return [value.strip("\"'") for value in match.groups()] if match else []
