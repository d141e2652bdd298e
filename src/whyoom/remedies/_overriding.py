"""Changes a method of one object, in a way that copies keep and saved files do not.

The object gets a subclass of its own, and nothing is added to its attributes. A function stored on the object would
be pickled with it, tie it into a reference cycle, and send DataParallel's replicas to the original's weights.
"""

import copy
import copyreg
import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from whyoom.core.errors import WhyoomError

# Called as around(the object, its own bound method, *args, **kwargs).
Around = Callable[..., Any]
Overrides = dict[str, tuple[Around, type | None]]


def override(target: Any, name: str, around: Around, *, of: type | None = None) -> None:
    """Send calls of `target.name` through `around`, in place of any earlier override of that method.

    With `of`, it is that base class's method that is overridden, however it is reached: `super()` finds it too.
    """
    if name in vars(target):
        raise WhyoomError(
            f"Something has already replaced `{name}` on this {type(target).__name__}. "
            "Apply the remedy first, and wrap, prepare or compile the module afterwards."
        )
    plain, overrides = vars(type(target)).get("_overridden", (type(target), {}))
    target.__class__ = _subclass(plain, {**overrides, name: (around, of)})


def _subclass(plain: Any, overrides: Overrides) -> type:
    def reduce_to_plain(self: Any, protocol: int) -> Any:
        make, arguments, *rest = plain.__reduce_ex__(self, max(protocol, 2))
        if arguments and arguments[0] is type(self):
            # Pickle insists that its usual maker is given the object's own class; this older one takes any.
            make, arguments = copyreg._reconstructor, (plain, object, None)  # type: ignore[attr-defined]
        return make, arguments, *rest

    def reduce_for_worker(self: Any) -> Any:
        """A worker process is part of the same job, so what it is sent stays changed."""
        return _blank, (plain, overrides), *reduce_to_plain(self, 4)[2:]

    def deep_copy(self: Any, memo: dict[int, Any]) -> Any:
        if hasattr(plain, "__deepcopy__"):
            twin = plain.__deepcopy__(self, memo)
        else:
            twin = copy._reconstruct(self, memo, *reduce_to_plain(self, 4))  # type: ignore[attr-defined]
        if "_overridden" not in vars(type(twin)):
            twin.__class__ = subclass if type(twin) is plain else _subclass(type(twin), overrides)
        return twin

    members = {"__reduce_ex__": reduce_to_plain, "__deepcopy__": deep_copy, "_overridden": (plain, overrides)}
    members |= {key: getattr(plain, key) for key in ("__module__", "__qualname__", "__doc__")}
    bases = [plain]
    for name, (around, base) in overrides.items():
        if base in (None, plain):
            members[name] = _method(plain, name, around)
        else:  # a sibling of the classes above `base`, which therefore comes just before it in the look-up order
            bases.append(type(plain)(plain.__name__, (base,), {name: _method(base, name, around)}))
    subclass: type = type(plain)(plain.__name__, tuple(bases), members)
    ForkingPickler.register(subclass, reduce_for_worker)
    return subclass


def _method(owner: Any, name: str, around: Around) -> Callable[..., Any]:
    @functools.wraps(getattr(owner, name))
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = next(vars(base)[name] for base in owner.__mro__ if name in vars(base))  # it may be a static method
        return around(self, own.__get__(self, owner), *args, **kwargs)

    return method


def _blank(plain: type, overrides: Overrides) -> Any:
    return object.__new__(_subclass(plain, overrides))
