"""The less common parts of PyTorch give the CPU's results at small sizes, and run at large ones."""

import pytest
import torch
from torch import func, nn
from torch.utils.checkpoint import checkpoint


class Cube(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, value):
        context.save_for_backward(value)
        return value**3

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        return 3 * gradient * context.saved_tensors[0] ** 2


def penalty(model, x):
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return slope.square()


def per_sample(model, x):
    def loss(weights, row):
        return func.functional_call(model, weights, row).square().sum()

    return func.vmap(func.grad(loss), (None, 0))(dict(model.named_parameters()), x)["0.weight"]


def offloaded(model, x):
    with torch.autograd.graph.save_on_cpu(pin_memory=x.is_cuda):
        return model(x)


def adjacency(x):
    rows = torch.arange(len(x), device=x.device)
    return torch.sparse_coo_tensor(torch.stack([rows, rows * 2 % len(x)]), x[:, 0].detach(), (len(x), len(x)))


def learned_edges(model, x):
    edges = adjacency(x).coalesce()
    return torch.sparse.mm(torch.sparse_coo_tensor(edges.indices(), model(x)[:, 0], edges.shape), x)


FEATURES = {
    "double backward": penalty,
    "vmap": per_sample,
    "jvp": lambda model, x: func.jvp(model, (x,), (torch.ones_like(x),))[1],
    "jacobian": lambda model, x: func.jacrev(model)(x[0]),
    "custom function": lambda model, x: Cube.apply(model(x)),
    "checkpoint": lambda model, x: checkpoint(model, x, use_reentrant=False),
    "reentrant checkpoint": lambda model, x: checkpoint(model, x, use_reentrant=True),
    "offloading": offloaded,
    "script": lambda model, x: getattr(torch.jit, "script", lambda same: same)(model)(x),  # gone from torch 2.16
    "sparse product": lambda model, x: torch.sparse.mm(adjacency(x), model(x)),
    "compressed product": lambda model, x: adjacency(x).to_sparse_csr() @ model(x),
    "sparse transpose": lambda model, x: (2 * adjacency(x).t() + adjacency(x)).coalesce() @ model(x),
    "sparse upload": lambda model, x: adjacency(x.cpu()).to(x.device).to_dense() @ model(x),
    "to sparse": lambda model, x: (x @ x.T).detach().relu().to_sparse() @ model(x),
    "sparse gradient": learned_edges,
}


def gradients(feature, device, rows, width):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)).to(device)
    FEATURES[feature](model, torch.randn(rows, width).to(device).requires_grad_()).square().sum().backward()
    return model[0].weight.grad.cpu()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("feature", FEATURES)
def test_feature(feature):
    torch.testing.assert_close(gradients(feature, "cuda", 6, 4), gradients(feature, "cpu", 6, 4))
    assert gradients(feature, "cuda", 300, 256).isfinite().all()


def test_checkpointing_saves_memory():
    def held(call):
        before = torch.cuda.memory_allocated()
        result = call(torch.ones(4096, 1024, device="cuda", requires_grad=True))
        return torch.cuda.memory_allocated() - before, result

    model = nn.Sequential(*[nn.Tanh()] * 8)
    assert held(model)[0] == 9 * 16 << 20
    assert held(lambda x: checkpoint(model, x, use_reentrant=False))[0] == 2 * 16 << 20


def test_sparse_gradients_stay_small():
    table = nn.Embedding(1_000_000, 64, sparse=True, device="cuda")
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    before = torch.cuda.memory_allocated()
    table(torch.arange(512, device="cuda")).square().sum().backward()
    optimizer.step()
    assert torch.cuda.memory_allocated() - before == 512 * (64 * 4 + 8)
    torch.optim.SparseAdam(table.parameters()).step()
