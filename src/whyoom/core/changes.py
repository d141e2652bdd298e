"""A change to a job: what `--set` parses, advice proposes, and `fit`, `fix` and `--verify` apply."""

import ast
import contextlib
import re
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from whyoom.core.errors import WhyoomError

Kind = Literal["argument", "env", "arg", "chunk", "checkpoint", "no_grad", "autocast", "edit"]

_FORMS = {
    "argument": r"[^\W\d]\w*\.[^\W\d]\w*",
    "env": r"[^=\s\0]+",
    "arg": r"[^=\s\0]+",
    "chunk": r"[^=\0]+",
    "no_grad": r"[^=\0]+",
    "autocast": r"[^=\0]+",
    "checkpoint": r"[^=\0]+",
    "edit": r"[^\0]+",  # one that only a patch can make
}
_VALUES = {
    "chunk": (r"[1-9]\d*(,\d+)?", "the rows in a slice, such as 1000, or with a dimension, 1000,1"),
    "checkpoint": ("1|True|true", "1"),
    "no_grad": ("1|True|true", "1"),
    "autocast": ("bfloat16|float16", "bfloat16 or float16"),
}
_EXAMPLES = "PPO.batch_size (an argument of a class or function), env:BATCH, arg:--batch-size or arg:algo.batch_size"


@dataclass(frozen=True)
class Change:
    knob: str
    value: str | None = None  # None leaves the knob as it is, and learns its value
    # Of one that was proposed for a job.
    text: str = field(default="", compare=False)
    changes_results: bool | None = field(default=None, compare=False)
    in_distribution: bool = field(default=False, compare=False)  # results are the same but for other random draws

    @classmethod
    def parse(cls, text: str) -> "Change":
        knob, equals, value = text.partition("=")
        if not equals:
            raise WhyoomError(f"--set {text} has no value. Write it like --set {text or 'PPO.batch_size'}=512.")
        if knob.strip().startswith("edit:"):
            raise WhyoomError(f"{knob} is an edit to a file, which --set cannot make. Give `whyoom fix` --patch FILE.")
        return cls(knob.strip(), value)

    def __post_init__(self) -> None:
        form = _FORMS.get(self.kind)
        if form is None or not re.fullmatch(form, self.target):
            hint = f"Did you mean arg:{self.knob}?" if self.knob.startswith("-") else f"Write it like {_EXAMPLES}."
            raise WhyoomError(f"{self.knob!r} is not a knob. {hint}")
        pattern, wanted = _VALUES.get(self.kind, (".*", ""))
        if self.value is not None and not re.fullmatch(pattern, self.value, re.DOTALL):
            raise WhyoomError(f"{self.knob} cannot be {self.value!r}. Give {wanted}.")

    def __str__(self) -> str:
        return f"{self.knob}={self.value}"

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.knob.partition(":")[0] if ":" in self.knob else "argument")

    @property
    def target(self) -> str:
        return self.knob.split(":", 1)[-1]

    def python_value(self) -> Any:
        """A number, list or the like where the text is one, and otherwise the text."""
        try:
            return ast.literal_eval(self.value or "")
        except (ValueError, SyntaxError):
            return self.value


def with_flags(argv: list[str], changes: list[Change], *, joined: bool = False) -> list[str]:
    """The command line after its `arg:` changes. A flag that is there is replaced, and another is appended."""
    for change in changes:
        if change.kind == "arg" and change.value is not None:
            name = change.target
            places = _places(argv, name)
            apart = name.startswith("-") and not (places or joined or _wants_joined(argv))
            argv = [*argv] if places else [*argv, *([name, ""] if apart else [f"{name}="])]
            for place in places or [len(argv) - 1]:
                argv[place] = f"{name}={change.value}" if argv[place].startswith(f"{name}=") else change.value
    return argv


def _wants_joined(argv: list[str]) -> bool:
    """Every library's parser takes `--name=value` too, but one of the script's own may take nothing else."""
    if any(re.match(r"--[\w.-]+=", word) for word in argv):
        return True
    script = next((word for word in argv if word.endswith(".py")), "")
    with contextlib.suppress(OSError), open(script, "rb") as file:
        text = file.read(1 << 20)
        return b"argparse" not in text and bool(re.search(rb"""(split|partition)\(.=.[,)]|\bexec\(""", text))
    return False


def flag_value(argv: list[str], name: str) -> str | None:
    return next((argv[place].removeprefix(f"{name}=") for place in reversed(_places(argv, name))), None)


def _places(argv: list[str], name: str) -> list[int]:
    """Of the words that hold this flag's value."""
    follows = name.startswith("-")
    return [at for at in range(1, len(argv)) if argv[at].startswith(f"{name}=") or (follows and argv[at - 1] == name)]
