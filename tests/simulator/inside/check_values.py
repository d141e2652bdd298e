"""Cheap results equal the CPU's, and the rest read as something a script can live with."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Normal


def uncomputed(*shape):
    return nn.Linear(4096, math.prod(shape), device="cuda")(torch.ones(1024, 4096, device="cuda"))[0].view(shape)


def put(x):
    x = x.clone()
    x[x > 0] = 5
    x[1:, ::2] += 1
    x[[0, 2], [1, 3]] = x[0, :2] * 2
    return x


CHEAP = {
    "arithmetic": lambda x: (2 - x * 3).abs().pow(2) % 3 // 0.5,
    "product": lambda x: x @ x.T,
    "views": lambda x: x.T[1:].flip(0).reshape(-1).view(torch.int32),
    "reductions": lambda x: torch.stack([x.sum(), x.std(), x.amax(), x.norm(), x.median(), x.logsumexp((0, 1))]),
    "sort": lambda x: x.sort(1).indices + x.topk(6).indices + x.argmax(),
    "mask": lambda x: x[x > 0],
    "masked_select": lambda x: x.masked_select(x[0] > 0),
    "nonzero": lambda x: (x > 0).nonzero(),
    "put": put,
    "host indices": lambda x: x[torch.tensor([2, 0])],
    "unique": lambda x: torch.cat((x * 2).long().unique(return_counts=True)),
    "repeat_interleave": lambda x: x.repeat_interleave((x[:, 0].abs() * 3).long(), 0),
    "bincount": lambda x: x.abs().long().flatten().bincount(),
    "one_hot": lambda x: F.one_hot(x.argmax(1)),
    "factories": lambda x: torch.eye(4, 6, device=x.device) + torch.linspace(0, 1, 6, device=x.device) + x.new_ones(6),
    "convolution": lambda x: F.max_pool2d(F.conv2d(x[None, None], x[None, None, :2, :2]), 2),
    "norm": lambda x: F.layer_norm(x, (6,)).softmax(1) + F.batch_norm(x, None, None, training=True),
    "complex": lambda x: torch.fft.fft(x).conj().imag + 0,
    "solve": lambda x: torch.linalg.solve(x[:, :4], x),
    "pad": lambda x: F.pad(x, (1, 2), value=3).cumsum(1).tril(),
}


@pytest.mark.parametrize("name", CHEAP)
def test_cheap_results_are_real(name):
    data = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(CHEAP[name](data.cuda()).cpu(), CHEAP[name](data))


def test_a_small_model_really_trains():
    losses = {}
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3)).to(device)
        inputs, labels = torch.randn(32, 8).to(device), torch.randint(3, (32,)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 0.05)
        for _ in range(10):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        losses[device] = loss.item()
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=1e-4)


def test_large_integer_work_stays_real():
    assert (torch.arange(5_000_000, device="cuda") % 7 == 0).sum().item() == 714_286


def test_indices_too_many_to_keep_still_give_their_range():
    for edges in (torch.randint(5000, (2, 40_000_000), device="cuda"), torch.full((2, 9_000_000), 4999).cuda()):
        assert torch.cat([edges, edges.flip(0)], 1)[1].max().item() == 4999


def test_losses_are_finite_and_no_reason_to_stop():
    output = uncomputed(64, 64)
    assert 0 < output.square().mean().item() < 0.01
    assert not torch.isnan(output).any() and torch.isfinite(output).all() and torch.isfinite(output.sum())
    assert (output - 1).log().cpu().isfinite().all()


def test_actions_are_legal_and_vary():
    allowed = torch.tensor([False, True, False, True, True], device="cuda")
    logits = torch.where(allowed, uncomputed(200, 5), -1e8)
    assert set(Categorical(logits=logits).sample().tolist()) == set(logits.argmax(1).tolist()) == {1, 3, 4}
    assert logits.softmax(1).sum(1).tolist() == pytest.approx([1] * 200)


def test_distributions_pass_their_checks():
    wide = uncomputed(300, 300)
    for distribution in (Normal(wide, wide.exp()), Categorical(probs=wide.softmax(1)), Normal(wide[0], wide[1] - 1)):
        assert distribution.log_prob(distribution.sample()).cpu().isfinite().all()
    with pytest.raises(ValueError, match="constraint"):
        Normal(torch.zeros(2, device="cuda"), -torch.ones(2, device="cuda"))


def test_unknown_sizes_are_guessed_high_and_stay_consistent():
    for scores in (uncomputed(100), uncomputed(200_000)):
        keep = scores > 0.5
        assert len(scores[keep]) == len(keep.nonzero()) == len(scores)
    small = uncomputed(100) > 0.5
    assert len(small.nonzero()) == small.sum().item()


def test_large_masks_stay_masks_and_are_counted():
    scores = uncomputed(300, 400)
    assert set((scores > 0).float().cpu().unique().tolist()) <= {0.0, 1.0}
    assert scores.repeat(10, 1).isfinite().sum(1).tolist() == [400] * 3000


@pytest.mark.parametrize("tokens", [256, 40_000])
def test_every_expert_gets_its_share_of_tokens(tokens):
    chosen = uncomputed(1).expand(tokens, 64).bfloat16().softmax(1).topk(4).indices
    routes = F.one_hot(chosen, 64).permute(2, 1, 0)
    assert len((routes.sum((1, 2)) > 0).nonzero()) == 64
    loads = [len(torch.where(each)[0]) for each in routes]
    assert min(loads) and sum(loads) == pytest.approx(4 * tokens, rel=0.05)


def test_an_end_token_is_rare():
    logits = uncomputed(1).expand(64, 50_000).contiguous()
    for tokens in (logits.argmax(1), logits.softmax(1).multinomial(1)[:, 0]):
        assert len(set(tokens.tolist())) > 60 and tokens.max().item() > 40_000


def test_the_offsets_of_an_unknown_sparse_tensor_are_in_order():
    edges = uncomputed(1).expand(2, 3000, 500).argmax(2)
    adjacency = torch.sparse_coo_tensor(edges, torch.ones(3000, device="cuda"), (500, 500)).coalesce().to_sparse_csr()
    offsets = adjacency.crow_indices().tolist()
    assert offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, 3000)


def test_a_loop_that_redraws_ends():
    for size in (10, 100_000, 800_000, 30_000_000):
        assert nn.init.trunc_normal_(torch.empty(size, device="cuda"), std=0.02)[:10].abs().max() <= 2


def test_the_gradient_scaler_steps():
    model, scaler = nn.Linear(2048, 2048).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.parameters())
    with torch.autocast("cuda"):
        output = model(torch.ones(8, 2048, device="cuda"))
    assert output.dtype is torch.float16
    scaler.scale(output.float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert len(optimizer.state) == 2
