"""Stand-ins against the CPU's results, over the samples of torch's own operator tests."""

import itertools
import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from whyoom.runtime import values
from whyoom.runtime.values import computing

SAMPLES = 4  # of each operator and type
# By operator: which result holds positions, and whether they are distinct along the dimension.
POSITIONS = {
    **dict.fromkeys(("argmax", "argmin"), (0, False)),
    **dict.fromkeys(("max", "min", "median", "nanmedian", "kthvalue", "cummax", "cummin"), (1, False)),
    **dict.fromkeys(("sort", "topk"), (1, True)),
    "argsort": (0, True),
}
OTHERS = """multinomial randint_like bernoulli searchsorted bucketize msort count_nonzero cumsum sum amax aminmax eq
ne gt le isnan isinf isfinite logical_and logical_not any all flip roll gather index_select cat stack long double"""
ENTRIES = [entry for entry in op_db if entry.name in (*POSITIONS, *OTHERS.split())]


def unknown(tensor):
    copy = tensor.cuda()
    if copy.is_floating_point():
        values.forget(values.memory_of(copy))
    return copy


def samples_of(entry):
    for dtype in sorted({torch.float32, torch.int64} & entry.supported_dtypes("cuda"), key=str):
        torch.manual_seed(0)
        drawn = list(itertools.islice(entry.sample_inputs("cpu", dtype), 40))
        yield from random.Random(entry.name).sample(drawn, min(SAMPLES, len(drawn)))


def dimension(name, sample):
    plain = [each for each in sample.args if not isinstance(each, torch.Tensor)][name in ("topk", "kthvalue") :]
    return sample.kwargs.get("dim", plain[0] if plain else None if name in ("argmax", "argmin") else -1)


def rows(tensor, dim):
    return tensor.movedim(dim, -1).flatten(0, -2).tolist() if tensor.dim() > 1 else [tensor.flatten().tolist()]


def check_positions(name, sample, real, found):
    (at, are_distinct), dim, source = POSITIONS[name], dimension(name, sample), sample.input
    if at >= len(found) or not found[at].numel():
        return
    count = source.numel() if dim is None or not source.dim() else source.shape[dim]
    assert 0 <= found[at].min() <= found[at].max() < count
    if are_distinct:
        assert all(len(set(row)) == len(row) for row in rows(found[at], dim))
    if name in ("sort", "topk") and sample.kwargs.get("sorted", sample.args[3:] != (False,)):
        for descends in (False, True):
            if all(row == sorted(row, reverse=descends) != row[::-1] for row in rows(real[0], dim)):
                assert all(row == sorted(row, reverse=descends) for row in rows(found[0], dim))


def check_range(name, sample, found):
    source, result = sample.input, found[0]
    if name == "multinomial":
        assert 0 <= result.min() <= result.max() < source.shape[-1]
        assert sample.kwargs.get("replacement") or all(len(set(row)) == len(row) for row in rows(result, -1))
    elif name == "randint_like":
        low, high = (0, *sample.args)[-2:]
        assert low <= result.min() <= result.max() < high
    elif name == "bernoulli":
        assert set(result.unique().tolist()) <= {0, 1}
    elif name in ("searchsorted", "bucketize"):
        assert 0 <= result.min() <= result.max() <= (source if name == "searchsorted" else sample.args[0]).shape[-1]
    elif name == "count_nonzero":
        assert 0 <= result.min() <= result.sum() <= source.numel()
    elif name in ("isnan", "isinf", "isfinite") and source.is_floating_point():
        assert result.eq(name == "isfinite").all()
    elif name in ("amax", "flip", "roll", "gather", "index_select", "msort") and not source.is_floating_point():
        assert source.min() <= result.min() <= result.max() <= source.max()


@pytest.mark.parametrize("too_large", [False, True])
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.full_name)
def test_stand_ins_obey_their_operator(entry, too_large, monkeypatch):
    for sample in samples_of(entry):
        call = (sample.input, *sample.args), sample.kwargs
        real = tree_leaves(entry.op(*call[0], **call[1]))
        args, kwargs = tree_map_only(torch.Tensor, unknown, call)
        with monkeypatch.context() as patch:
            if too_large:
                patch.setattr(computing, "_fits", lambda *_: False)
            found = [each.cpu() for each in tree_leaves(entry.op(*args, **kwargs))]
        assert [(each.shape, each.dtype) for each in found] == [(each.shape, each.dtype) for each in real], sample
        if entry.name in POSITIONS:
            check_positions(entry.name, sample, real, found)
        elif found[0].numel():
            check_range(entry.name, sample, found)


def test_large_draws_are_spread_and_a_shuffle_is_one():
    order = torch.randperm(3_000_000, device="cuda").cpu()
    assert order.bincount().eq(1).all() and order[:100].max() > 2_500_000
    counts = torch.randint(5, 15, (30_000_000,), device="cuda")[:100_000].cpu().bincount()
    assert len(counts) == 15 and not counts[:5].any() and counts[5:].min() > 9000
    assert torch.arange(7, 90_000_007, 3, device="cuda")[-2:].tolist() == [90_000_001, 90_000_004]
