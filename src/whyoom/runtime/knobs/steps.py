"""Tells the capture what the first optimizer step shows: its schedule, and if asked, how its batches add up."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import IterableDataset, dataloader
from torch.utils.hooks import RemovableHandle

from whyoom.core.capture.events import Accumulated, Schedule
from whyoom.runtime.knobs.accumulation import Follower
from whyoom.runtime.process import patches, session
from whyoom.runtime.process.torch_compat.autograd import wrap_backward
from whyoom.runtime.process.torch_compat.compiler import is_compiling

_LATER_STEPS = (10, 1000, 100_000)  # at which a schedule that is a function is read

_optimizers: list["weakref.ref[torch.optim.Optimizer]"] = []
_schedulers: list["weakref.ref[LRScheduler]"] = []


def install() -> None:
    def tell(follower: Follower | None) -> None:
        session.write(Schedule, str(schedule()))
        if follower is not None:
            if follower.accumulates:
                session.write(Accumulated, follower.objection, follower.samples, follower.weighs_parts, follower.draws)
            session.stop()

    watch(Follower(*session.settings.accumulates) if session.settings.accumulates else None, tell)


def watch(follower: Follower | None, tell: Callable[[Follower | None], None]) -> RemovableHandle:
    """`tell` is called as the first optimizer step begins. The follower sees all from the first optimizer's making."""
    following, is_told = contextlib.ExitStack(), False
    _optimizers.clear()
    _schedulers.clear()

    @patches.around(LRScheduler, "__init__")
    def make_scheduler(make: Callable[..., None], self: LRScheduler, /, *args: Any, **kwargs: Any) -> None:
        _schedulers.extend([weakref.ref(self)] * (not is_told))
        make(self, *args, **kwargs)

    @patches.around(torch.optim.Optimizer, "__init__")
    def make_optimizer(make: Callable[..., None], self: torch.optim.Optimizer, /, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        if follower is not None and not _optimizers and not is_told:
            following.enter_context(follower)
        _optimizers.extend([weakref.ref(self)] * (not is_told))

    def stepping(*_: object) -> None:
        nonlocal is_told
        if not (is_compiling() or is_told):
            is_told = True
            following.close()
            tell(follower)

    if follower is not None:
        _tell_of_batches(follower, lambda: not is_told, stepping)
    return register_optimizer_step_pre_hook(stepping)


def _tell_of_batches(follower: Follower, is_on: Callable[[], bool], give_up: Callable[[], None]) -> None:
    @patches.around(dataloader._BaseDataLoaderIter, "__next__")
    def load(load: Callable[[Any], Any], self: Any) -> Any:
        order = getattr(self._index_sampler, "sampler", self._dataset)
        samples = len(order) if isinstance(order, Sized) and not isinstance(self._dataset, IterableDataset) else 0
        with follower.loading(samples, getattr(self._index_sampler, "drop_last", False), self._num_workers > 0):
            return load(self)

    @patches.around(torch.nn.Module, "_call_impl")
    def call(call: Callable[..., Any], self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with follower.calling(self):
            return call(self, *args, **kwargs)

    def followed(run: Callable[..., Any]) -> Callable[..., Any]:
        def backward(losses: Any, *args: Any, **kwargs: Any) -> Any:
            if follower.passes > follower.wanted:  # no step has come, and the run would go on to its end
                give_up()
            if not (is_on() and kwargs.get("accumulate_grad", True)):
                return run(losses, *args, **kwargs)
            weights = [each for group in _groups() for each in group["params"][:4]]
            with follower.backward(losses, weights, schedule()):
                return run(losses, *args, **kwargs)

        return backward

    wrap_backward(followed)


def schedule() -> list[float]:
    numbers = [group.get("lr") for group in _groups()]
    for scheduler in filter(None, (each() for each in _schedulers)):
        numbers += [*vars(scheduler).values(), *getattr(scheduler, "milestones", ())]
        with contextlib.suppress(Exception):  # it is the job's own code
            numbers += [rule(step) for rule in getattr(scheduler, "lr_lambdas", ())[:1] for step in _LATER_STEPS]
    return [float(each) for each in numbers if isinstance(each, int | float)]


def _groups() -> Iterator[dict[str, Any]]:
    return (group for each in filter(None, (each() for each in _optimizers)) for group in each.param_groups)
