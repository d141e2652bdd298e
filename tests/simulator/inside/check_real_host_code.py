"""What needs PyTorch's own host code, or reads results back inside it."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.skipif("whyoom.runtime.device" not in sys.modules, reason="needs CUDA's host code")

READERS = {
    "histc": (torch.histc, (100,)),
    "mode": (lambda x: x.mode(1).values, (512,)),
    "isin": (lambda x: torch.isin(x[0], x[1]), (4096,)),
    "multinomial": (lambda x: torch.multinomial(x.softmax(1), 4), (512, 4)),
    "masked_select": (lambda x: x.masked_select(x > 0), (512 * 4096,)),
    "unique rows": (lambda x: x[:, :8].unique(dim=0), (512, 8)),
    "cholesky": (lambda x: torch.linalg.cholesky(x[:, :512]), (512, 512)),
    "least squares": (lambda x: torch.linalg.lstsq(x[:, :64], x[:, :2]).solution, (64, 2)),
    "batched least squares": (lambda x: torch.linalg.lstsq(*x.view(2, -1, 8, 8)).solution, (16384, 8, 8)),
    "batched qr": (lambda x: torch.linalg.qr(x[0].view(-1, 8, 8)).R, (64, 8, 8)),
    "matrix_exp": (lambda x: torch.linalg.matrix_exp(x[:, :512]), (512, 512)),
    "renormed rows": (lambda x: F.embedding(x.argmax(1), x, max_norm=1), (512, 4096)),
}


@pytest.mark.parametrize("name", READERS)
def test_uncomputed_values_fail_no_check(name):
    call, shape = READERS[name]
    assert call(torch.randn(512, 4096, device="cuda") @ torch.randn(4096, 4096, device="cuda")).shape == shape


def test_a_masked_sum_is_applied_once():
    total, mask = torch.zeros(4, device="cuda"), torch.tensor([True, False, True, False], device="cuda")
    assert total.index_put_((mask,), torch.ones(2, device="cuda"), accumulate=True).tolist() == [1, 0, 1, 0]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="gone from torch 2.16")
@pytest.mark.filterwarnings("ignore")
def test_a_traced_module_is_whole():
    layer, images = nn.Conv2d(3, 4, 3).cuda(), torch.ones(1, 3, 8, 8, device="cuda")
    assert torch.equal(torch.jit.trace(layer, images)(images * 2), layer(images * 2))


@pytest.mark.filterwarnings("ignore")
def test_graphed_callables_train():
    layer, rows = nn.Linear(64, 64).cuda(), torch.randn(8, 64, device="cuda")
    torch.cuda.make_graphed_callables(layer, (rows,))(rows).sum().backward()
    assert layer.weight.grad.shape == (64, 64)


def test_a_repeated_call_is_still_checked():
    scores, mask = torch.zeros(8, device="cuda").half(), torch.ones(8, device="cuda").bool()
    assert [scores.masked_fill(mask, float(value))[0].item() for value in (1, 1, 1, 2)] == [1, 1, 1, 2]
    with pytest.raises(RuntimeError, match="overflow"):
        scores.masked_fill(mask, -1e9)


def test_the_log_stays_short_when_each_call_follows_a_free():
    from whyoom.runtime.device.library import LOGGED, counters

    rows = torch.ones(8, device="cuda")
    for _ in range(2000):
        rows.neg()
    assert counters[LOGGED] < 3000
