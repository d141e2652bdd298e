"""The cards as the library shows them, and what this process holds on each."""

import os
from typing import Any

import torch

from whyoom.core.capture.events import BuiltFor, Outside
from whyoom.core.catalog import gpus
from whyoom.runtime.device import library, properties
from whyoom.runtime.device.library import state
from whyoom.runtime.observe import sites
from whyoom.runtime.process import ledger, session
from whyoom.runtime.process.torch_compat import allocator


class Device:
    """A card on which this process has a context."""

    def __init__(self, index: int) -> None:
        self.index, self.number = index, library.native.whyoom_card(index)  # as the script counts, and the capture
        self.card = session.settings.cards[self.number]
        self.level = self.peak = self.highest = self.largest = self.requests = 0  # the peak is since the last reading
        self.outside: dict[str, int] = {}

    def hold(self, kind: str, size: int, uncertainty: int, label: str | None = None) -> None:
        """From now on this process has `size` bytes of this kind outside the allocator."""
        out, site = session.writer(), sites.site(label or kind, "workspace")
        basis: Any = "assumed" if kind == "context" and not uncertainty else "modelled"
        out.write(Outside(out.now(), self.number, kind, size, uncertainty, basis, site))
        self.outside[kind] = size
        self.publish()

    @property
    def beside(self) -> int:
        """What is charged to the process and not counted by the library."""
        return sum(self.outside.values()) - self.outside.get("other", 0)

    def publish(self) -> None:
        ledger.publish(self.number, state.used[self.index] + self.beside)
        session.flush()  # so a process that is killed loses no growth


opened: dict[int, Device] = {}


def install() -> None:
    settings, card = session.settings, session.settings.cards[0]
    major, minor = map(int, str(torch.version.cuda).split(".")[:2])
    packed, attributes = properties.describe(card, major)
    state.properties[: len(packed)], state.properties_size = packed, len(packed)
    for number, value in attributes.items():
        state.attributes[number] = value
    state.architecture = 10 * card.capability[0] + card.capability[1]
    state.version, state.capacity, state.strict = 1000 * major + 10 * minor, card.capacity, settings.raise_oom
    state.room[:] = [card.capacity - card.in_use - settings.context] * len(state.room)
    state.allocator_code[:] = library.code_range(allocator.path_of("c10_cuda"))
    state.torch_code[:] = library.code_range(allocator.path_of("torch_cuda"))
    allocator.intercept(library.native.whyoom_allocate, library.torch_functions)
    state.cards = len(settings.cards)
    os.register_at_fork(after_in_child=opened.clear)


def choose_kernels() -> None:
    """Only once CUDA is in use: after this question, torch refuses CUDA to a forked child."""
    built = allocator.built_for()
    session.write(BuiltFor, built)
    state.architecture = max((each for each in built if each <= state.architecture), default=built[0])


def device(index: int) -> Device:
    if index not in opened:
        opened[index] = Device(index)
        if not gpus.has_kernels(card := opened[index].card, allocator.built_for()):
            session.note(f"This build of torch has no kernels for the {card.name}. The real run needs one that has.")
        opened[index].hold("context", session.settings.context, session.settings.context_uncertainty)
    return opened[index]


def see_other_processes() -> None:
    """Tell the library how much of each card is left to this process."""
    for each in list(opened.values()):
        others = ledger.holders(each.number)
        others.pop(os.getpid(), None)
        state.room[each.index] = each.card.capacity - each.card.in_use - sum(others.values()) - each.beside
