"""Checks that a module treats each row alone, so that slices of its input give the same result.

`whyoom.chunked` compares values, which a simulation does not have. So the module runs once more, on tensors without
data whose number of rows is a prime found nowhere else. That prime shows where the rows are in every tensor, and each
operator must keep them apart.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from whyoom.remedies._nested import Path, leaves, replaced
from whyoom.remedies._state import State, reaches_outside

ROWS_DEPEND = "makes its rows depend on each other"
_PRIMES = (1009, 1013, 1019, 1021)
_MOST_OPERATORS = 5000
_RESHAPES = re.compile(r"view|_unsafe_view|reshape|_reshape_alias")
_ARRANGES = re.compile(
    r"t|transpose|permute|(un)?squeeze|expand|repeat|stack|alias|detach|clone|_to_copy|copy|fill|zero|where|embedding"
    r"|masked_fill|(add|badd)?b?mm|(add)?mv|native_dropout|bernoulli|normal|uniform|.*_like|_?prelu.*|hard.*|log_sigm.*"
    r"|.*elu|softplus|mish|threshold|tanh"
)
_COUNTS = re.compile(r"arange|linspace|logspace|eye|randperm|tri[lu]_indices")
_LAST_TWO = re.compile(r".*attention.*|tri[lu]|.*linalg.*")


class _MixedError(Exception):
    """Why slices would differ."""


def follow(
    module: nn.Module, method: Callable[..., Any], arguments: Any, sliced: dict[Path, Tensor], dim: int
) -> tuple[str | None, bool]:
    """Why slices would give another result, if they would; and whether torch draws random numbers for the rows.

    `arguments` is the pair of a call's args and kwargs, and `sliced` those of its tensors that would be cut.
    """
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules()):
        return "its hooks would run for each slice", False
    if any(type(layer).__module__.startswith("torch.distributed.fsdp") for layer in module.modules()):
        return "its weights would be gathered for each slice", False  # and a pass without data would derail FSDP
    if reaches_outside(module):
        return "it changes a variable outside itself", False
    given = [leaf for _, leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    sizes = {size for tensor in (*given, *module.parameters()) for size in tensor.shape if size}
    rows = next((prime for prime in _PRIMES if all(size % prime for size in sizes)), _PRIMES[0])
    blanks = _Blanks()
    inputs = {path: blanks.of(each, (*each.shape[:dim], rows, *each.shape[dim + 1 :])) for path, each in sliced.items()}
    args, kwargs = replaced(arguments, inputs)
    state, follower = State(module, (args, kwargs), tensors=False), _Follower(rows)
    try:
        with torch.no_grad(), torch.random.fork_rng([]), follower, blanks:
            result = method(*args, **kwargs)
        if state.has_drawn():
            raise _MixedError("each slice would draw numbers of its own")
        if state.has_changed() or blanks.were_written():
            raise _MixedError("it writes to its input, or keeps state from call to call")
    except _MixedError as error:
        return str(error), False
    except Exception:
        return "it could not be followed with another number of rows", False
    finally:
        state.restore()
    return output_objection(result, rows, dim), follower.draws


def output_objection(result: Any, rows: int, dim: int) -> str | None:
    outputs = [leaf for _, leaf in leaves(result) if not isinstance(leaf, str | int | float | None)]
    follows = all(isinstance(each, Tensor) and each.shape[dim : dim + 1] == (rows,) for each in outputs)
    return None if outputs and follows else "its output does not follow the rows"


class _Blanks(TorchFunctionMode):
    """Puts a tensor without data in the place of each one on the card."""

    def __init__(self) -> None:
        super().__init__()
        self._made: list[tuple[Tensor, Tensor]] = []  # the originals are kept, so that their ids stay theirs
        self._by_id: dict[int, Tensor] = {}

    def of(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype  # autocast does not reach these
        with torch.inference_mode(False):
            self._made.append((tensor, torch.empty(shape, dtype=dtype, device="meta")))
        return self._made[-1][1]

    def were_written(self) -> bool:
        return any(blank._version for _, blank in self._made)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = (tuple(args), dict(kwargs or {}))
        changes: dict[Path, Any] = {}
        for path, leaf in leaves(arguments):
            if isinstance(leaf, Tensor) and not leaf.is_meta and (leaf.dim() or not leaf.is_cpu):
                if id(leaf) not in self._by_id:
                    self._by_id[id(leaf)] = self.of(leaf, tuple(leaf.shape))
                changes[path] = self._by_id[id(leaf)]
            elif isinstance(leaf, torch.device | str) and str(leaf).startswith("cuda"):
                changes[path] = "meta"
        args, kwargs = replaced(arguments, changes)
        if getattr(function, "__name__", "") == "cuda":
            return args[0].to("meta")
        if getattr(getattr(function, "__self__", None), "__name__", "") == "data":  # which would hide a write
            return args[0].detach() if function.__name__ == "__get__" else args[0].detach().zero_()
        return function(*args, **kwargs)


class _Follower(TorchDispatchMode):
    def __init__(self, rows: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rows, self._count, self.draws = Rows(rows), 0, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._count += 1
        if self._count > _MOST_OPERATORS:
            raise _MixedError("it is too long to follow")
        if op._schema.is_mutable and args and isinstance(args[0], Tensor) and not (args[0].is_meta or args[0].dim()):
            raise _MixedError("it keeps a count from call to call")
        result = op(*args, **(kwargs or {}))
        call = Call.of(op, args, kwargs, result)
        if call.is_random:
            self.draws = True
            if not any(map(self._rows.are_in, call.outputs)):
                raise _MixedError("each slice would draw numbers of its own")
        if call.outputs and not self._rows.stay_apart(call):
            raise _MixedError(f"`{call.name.strip('_')}` {ROWS_DEPEND}")
        return result


class Call(NamedTuple):
    """Of an operator."""

    name: str
    tags: list[torch.Tag]
    named: dict[str, Any]  # its arguments
    outputs: list[Tensor]

    @classmethod
    def of(cls, op: Any, args: Any, kwargs: Any, result: Any) -> "Call":
        named = {each.name: each.default_value for each in op._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | (kwargs or {})
        outputs = [leaf for _, leaf in leaves(result) if isinstance(leaf, Tensor)]
        return cls(op._schema.name.partition("::")[2].removesuffix("_"), op.tags, named, outputs)

    @property
    def is_random(self) -> bool:
        is_off = self.named.get("dropout_p", self.named.get("dropout")) == 0 or self.named.get("train") is False
        return torch.Tag.nondeterministic_seeded in self.tags and not is_off


class Rows:
    """A number of rows that is a prime found nowhere else, and so shows where they are in any tensor."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def are_in(self, tensor: Tensor) -> bool:
        return self._dim_of_rows(tensor) is not None

    def _dim_of_rows(self, tensor: Tensor) -> int | None:
        return next((dim for dim, size in enumerate(tensor.shape) if size and size % self._rows == 0), None)

    def stay_apart(self, call: Call) -> bool:
        name, named, output, is_pointwise = call.name, call.named, call.outputs[0], torch.Tag.pointwise in call.tags
        given = [leaf for _, leaf in leaves(named)]
        placed = [(each, self._dim_of_rows(each)) for each in given if isinstance(each, Tensor)]
        inputs = [(each, at) for each, at in placed if at is not None]
        out = self._dim_of_rows(output)
        if is_pointwise and any(map(self._is_the_count, given)):
            return False
        if not inputs or name.startswith("new_") or not output.numel():
            return out is None or not _COUNTS.fullmatch(name)
        if out is None or output.numel() % self._rows**2 == 0:
            return False
        first, at = inputs[0]
        if is_pointwise or _ARRANGES.fullmatch(name) or (name == "slice" and output.shape == first.shape):
            return True
        if _RESHAPES.fullmatch(name):  # as many elements must lie before the rows as did
            before = [math.prod(each.shape[:dim]) for each, dim in ((first, at), (output, out))]
            through = [before[0] * first.shape[at] // self._rows, before[1] * output.shape[out] // self._rows]
            return math.gcd(*through) % math.lcm(*before) == 0
        if "batch_norm" in name:  # instance norm folds the rows into its channels
            return at == 1 or not named.get("training", "no_" not in name)
        if "pad" in name:
            return at < first.dim() - len(named.get("pad", named.get("padding", ()))) // 2
        if "group_norm" in name:
            return at == 0
        if "layer_norm" in name or "rms_norm" in name:
            return bool(at < first.dim() - len(named["normalized_shape"]))
        if name.startswith(("index", "_unsafe_index")) and "indices" in named:
            indexed = [index is not None for index in named["indices"]]
            return first is not named["self"] or not any(indexed[at : at + 1])
        if dims := [named[key] for key in ("dim", "dims", "dimension") if key in named]:
            listed = dims[0] if isinstance(dims[0], list | tuple) else [dims[0]] * (dims[0] is not None)
            return bool(listed) and all(dim % first.dim() != at for dim in listed)
        if _LAST_TWO.fullmatch(name):
            return at < first.dim() - 2
        return at == out == 0 and first.dim() >= 3 and first.shape[0] == output.shape[0]  # as convolutions and pooling

    def _is_the_count(self, value: object) -> bool:
        """As in `x / len(x)`."""
        if not isinstance(value, int | float) or not 1e-12 < abs(value) < 1e12:
            return False
        multiples = (abs(value) ** power / self._rows for power in (1, -1, 2, -2))
        return any(0.5 < each < 1e6 and math.isclose(each, round(each), abs_tol=1e-7, rel_tol=0) for each in multiples)
