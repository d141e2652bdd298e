"""An operator's arguments as kernels receive them: tensors, plain values, and flat lists of either."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor

from whyoom.runtime.process.torch_compat.operators import Op

_PLAIN, _SEQUENCES = {bool, int, float, type(None)}, (list, tuple)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    for value in values:
        if type(value) is Tensor or (type(value) not in _PLAIN and isinstance(value, Tensor)):  # the quick tests first
            found.append(value)
        elif type(value) not in _PLAIN and isinstance(value, _SEQUENCES):
            found += tensors_in(value)
    return found


def map_tensors(
    function: Callable[[Tensor], Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Visits them in the order of `tensors_in`."""
    mapped = _map(function, args)
    return mapped, dict(zip(kwargs, _map(function, kwargs.values()), strict=True)) if kwargs else {}


def map_result(function: Callable[[Tensor], Any], result: Any) -> Any:
    return tuple(_map(function, result)) if isinstance(result, tuple) else _map(function, [result])[0]


def _map(function: Callable[[Tensor], Any], values: Iterable[Any]) -> list[Any]:
    return [
        function(value) if isinstance(value, Tensor) else _map(function, value) if type(value) is list else value
        for value in values
    ]


def by_name(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument, with the defaults that the dispatcher leaves out."""
    named = {argument.name: argument.default_value for argument in op._schema.arguments}
    named.update(zip(named, args, strict=False))
    return named | kwargs


def with_defaults(op: Op, recipe: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `recipe` with all positional arguments, and with the keyword-only ones that differ from their default."""
    positional = [argument for argument in op._schema.arguments if not argument.kwarg_only]
    return lambda *args, **kwargs: recipe(*args, *[a.default_value for a in positional[len(args) :]], **kwargs)


def written_positions(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int]:
    """Which of `tensors_in` the operator writes to."""
    declared = {argument.name: argument for argument in op._schema.arguments}
    positions: list[int] = []
    seen = 0
    for name, value in (*zip(declared, args, strict=False), *kwargs.items()):
        count = len(tensors_in([value]))
        if (alias := declared[name].alias_info) is not None and alias.is_write:
            positions += range(seen, seen + count)
        seen += count
    return positions
