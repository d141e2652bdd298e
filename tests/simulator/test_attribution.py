"""Each live byte at the peak has a role, a module, a shape, a phase and a line of the user's."""

import pytest
from support import EXACT, LASTING_WORKSPACES, simulate

MIB = 1 << 20
SCRIPT = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(1024, 4096, bias=False), nn.Tanh())
            self.head = nn.Linear(4096, 256, bias=False)

        def forward(self, batch):
            hidden = self.body(batch)
            return self.head(hidden)

    table = torch.zeros(50_000, 1024, device="cuda")
    net = Net().cuda()
    optimizer = torch.optim.Adam(net.parameters())
    for step in range(4):
        batch = torch.randn(8192, 1024).cuda()
        optimizer.zero_grad(set_to_none=False)
        net(batch).sum().backward()
        optimizer.step()
"""


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    run = simulate(tmp_path_factory.mktemp("job"), SCRIPT, "--full", "--gpu", "rtx3080", *EXACT, env=LASTING_WORKSPACES)
    assert run.status == 0, run
    return run.json["devices"][0]


def test_roles_match_the_arithmetic(device):
    parameters, hidden = (1024 * 4096 + 4096 * 256) * 4, 8192 * 4096 * 4
    expected = {"weights": parameters, "gradients": parameters, "optimizer": 2 * parameters, "batch": 32 * MIB,
                "resident": 50_000 * 4096, "activations": 3 * hidden, "workspace": 2 * 8_519_680}  # fmt: skip
    for role, size in expected.items():
        assert device["by_role"][role] == pytest.approx(size, abs=MIB), role


def test_tensors_made_in_backward_have_their_forward_line(device):
    found = {(t["module"], t["where"], t["phase"]) for t in device["live_at_peak"] if t["shape"] == [8192, 4096]}
    assert found == {
        ("net.body.1", "train.py:11", "update"),
        ("net.body.1", "train.py:11", "backward"),
        ("net.head", "train.py:12", "backward"),
    }


def test_results_gathered_over_many_passes_are_all_resident(tmp_path):
    script = """
        import torch
        net = torch.nn.Linear(1024, 1024).cuda()
        with torch.no_grad():
            kept = [net(torch.empty(1024, 1024, device="cuda")).softmax(-1) for _ in range(40)]
            whole = torch.cat(kept)
            del kept, whole
            net(torch.empty(1024, 1024, device="cuda"))
    """
    run = simulate(tmp_path, script, "--gpu", "rtx3080", *EXACT)
    assert run.json["devices"][0]["by_role"]["resident"] == 40 * 4 * MIB, run
