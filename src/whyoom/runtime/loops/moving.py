"""Moves one number on, as the iterations that are leapt would have."""

from collections import deque
from itertools import islice
from types import CellType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils.data.dataloader import _BaseDataLoaderIter

from whyoom.runtime import values
from whyoom.runtime.device import books
from whyoom.runtime.loops import loaders, sizes, survey
from whyoom.runtime.loops.survey import Kind, Place
from whyoom.runtime.observe import stack


def move(place: Place, by: Any) -> None:
    """Containers that grow are left to `growth`, and those that shrink to `shorten`."""
    thing = place.thing
    match place.kind:
        case Kind.VALUE:
            old = stack.variables(thing)[place.key] if type(thing) is FrameType else _get(thing, place.key)
            _put(thing, place.key, type(old)(place.value + by))  # a frame and a closure may share it
        case Kind.ELEMENTS:
            with torch.inference_mode(isinstance(thing, Tensor) and thing.is_inference()):
                if isinstance(thing, Tensor) or thing.flags.writeable:
                    (thing[(0,) * thing.ndim] if 0 in getattr(thing, "stride", tuple)() else thing).__iadd__(by)
        case Kind.COUNT:
            survey.word(thing, place.key).value += by
        case Kind.LEFT if by < 0:
            _drop(thing, -by)
        case Kind.LAST_KEY:
            entries = [(key + by if type(key) is int else key, item) for key, item in thing.items()]
            thing.clear()
            thing.update(entries)
        case Kind.DIMENSION if by > 0:
            _lengthen(thing, place.key, by, *(place.owner or (None, None)))


def shorten(work: Any, count: int, *, is_stack: bool) -> None:
    """From the middle, since either end may be the one that is taken. The largest items stay, unless they count."""
    if not isinstance(work, list | deque):
        return
    items = list(work)
    largest, half = [items[at] for at in sizes.standouts(items)], (len(items) - count) // 2
    if sizes.is_counting(items[:3]) or sizes.is_counting(items[2::-1]):
        largest, half = [], max(0, len(items) - count) * is_stack
    work.clear()
    work.extend([*largest, *items[:half], *items[half + count :]][: len(items) - count])


def _get(thing: Any, key: Any) -> Any:
    if isinstance(thing, dict):
        return dict.__getitem__(thing, key)
    return thing.cell_contents if type(thing) is CellType else thing[key] if type(key) is int else getattr(thing, key)


def _put(thing: Any, key: Any, value: Any) -> bool:
    if type(thing) is FrameType:
        stack.assign(thing, key, value)
    elif isinstance(thing, dict):
        dict.__setitem__(thing, key, value)
    elif type(thing) is CellType:
        thing.cell_contents = value
    elif isinstance(thing, list | deque):
        thing[key] = value
    elif type(key) is str:
        (type.__setattr__ if isinstance(thing, type) else object.__setattr__)(thing, key, value)
    else:
        return False
    return True


def _drop(iterator: Any, count: int) -> None:
    if isinstance(iterator, _BaseDataLoaderIter):
        loaders.drop(iterator, count)
    elif type(iterator) in survey.SEQUENCES:
        iterator.__setstate__((iterator.__reduce__()[2] or 0) + count)
    else:
        deque(islice(iterator, count), 0)


def _lengthen(array: Any, dimension: int, by: int, owner: Any, key: Any) -> None:
    """With its last slice again, which keeps a mask a mask, and indices legal."""
    shape = [size + by * (at == dimension) for at, size in enumerate(array.shape)]
    if sizes.is_array(array):
        import numpy

        _put(owner, key, numpy.zeros(shape, array.dtype))
        return
    same_site = books.in_place_of(books.locate(array) if array.is_cuda else None)
    with same_site, torch.inference_mode(array.is_inference()), torch.set_grad_enabled(array.requires_grad):
        if array.is_floating_point() and not array.requires_grad:
            longer = array.new_empty(shape)
            if longer.is_cuda:
                values.forget(values.memory_of(longer))
        else:
            last = array.narrow(dimension, array.shape[dimension] - 1, 1)
            longer = torch.cat([array, last.expand([*shape[:dimension], by, *shape[dimension + 1 :]])], dimension)
        if not (array.requires_grad and _put(owner, key, longer)):
            array.data = longer
