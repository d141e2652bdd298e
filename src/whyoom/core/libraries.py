"""Where integrations register what they know of a library, and where the rooms ask for it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Topic = Literal[
    "knobs",  # see `add_knobs`
    "downloads",  # () marks the library's downloads, in every process of a simulation
    "uploads",  # () keeps the library from publishing, in every process of a simulation
    "weights",  # () lets it load a model without the weights, in those processes too
    "chores",  # () spares this machine slow host work that decides no size, in those processes too
    "phases",  # () marks its phases, in a process that uses the GPU
    "arrays",  # () counts the host arrays that it makes unseen, in a process with NumPy
    "kernels",  # (name) gives a host kernel for a compiled function that sizes tensors and runs only on CUDA, or None
    "sizes",  # () supplies the counts that its kernels would find, in a process with a simulated card
    "advice",  # answers, in the library's terms, for the `@by_library` function of the same name in `analysis`
    "levers",  # (scene) offers `fixing` changes
    "defaults",  # (scene) gives the settings that a job leaves unsaid
]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Knob(NamedTuple):
    """An argument that bears on memory."""

    module: str  # once this is imported, it has the owner
    name: str  # "Owner.argument"
    meaning: str
    minimum: int = 1
    # Attributes of the owner whose product is the most that the knob can use, and which it had best divide.
    share_of: tuple[str, ...] = ()
    whole: str = ""  # what that product is


_loaders: list[Callable[[Topic], None]] = []
_loaded: set[Topic] = set()
_functions: dict[Topic, list[Callable[..., Any]]] = {}
_knobs: dict[str, Knob] = {}


def add_loader(load: Callable[[Topic], None]) -> None:
    """It is called when a topic is first asked for, and imports what registers itself there."""
    _loaders.append(load)


def register(topic: Topic) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        _functions.setdefault(topic, []).append(function)
        return function

    return add


def add_knobs(*known: Knob) -> None:
    _knobs.update((each.name, each) for each in known)


def registered(topic: Topic) -> list[Callable[..., Any]]:
    _load(topic)
    return _functions.get(topic, [])


def install(topic: Topic) -> None:
    for function in registered(topic):
        function()


def knobs() -> dict[str, Knob]:
    _load("knobs")
    return _knobs


def knob(name: str) -> Knob:
    """Any other argument is a knob too, of which nothing is known."""
    return knobs().get(name) or Knob("", name, "")


def _load(topic: Topic) -> None:
    if topic not in _loaded:
        for load in _loaders:
            load(topic)
        _loaded.add(topic)
