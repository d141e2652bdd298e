"""What a simulation counts, against torch's own counter and against running every step."""

import pytest
from support import simulate

from whyoom.analysis import assemble
from whyoom.core.capture import reader

LOOPS = """
    import torch

    net = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(2))).cuda()
    optimizer = torch.optim.SGD(net.parameters())
    for epoch in range(3):
        for step in range(1, 1201):
            net(torch.zeros(512, 2048, device="cuda")).sum().backward()
            if step % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
            if step % 100 == 0:
                with torch.no_grad():
                    for _ in range(10):
                        net(torch.zeros(8192, 2048, device="cuda"))
"""
GENERATION = """
    import torch

    net = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8))).cuda()
    with torch.no_grad():
        cache = torch.zeros(16, 1, 2048, device="cuda")
        for _ in range(6000):
            cache = torch.cat([cache, net(cache.mean(1, keepdim=True))], 1)
"""
LAYERS = """
    import torch
    from torch import nn
    from torch.utils.flop_counter import FlopCounterMode

    def run():
        images = torch.zeros(8, 128, 32, 32, device="cuda", requires_grad=True)
        features = nn.ConvTranspose2d(256, 128, 2, 2).cuda()(nn.Conv2d(128, 256, 3, 2, 1).cuda()(images))
        rows = nn.Linear(128, 512).cuda()(features.flatten(2).mT).unflatten(-1, (4, 128)).transpose(1, 2).half()
        (nn.functional.scaled_dot_product_attention(rows, rows, rows) @ rows.mT).sum().backward()

    with FlopCounterMode(display=False) as counter:
        run()
    print("flops", counter.get_total_flops())
    graph, x = torch.cuda.CUDAGraph(), torch.zeros(1024, 1024, device="cuda")
    with torch.cuda.graph(graph):
        x @ x
    for _ in range(30):
        graph.replay()
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [LOOPS, GENERATION], ids=["rare steps", "a growing cache"])
def test_leaps_take_as_long_as_every_step(tmp_path, script):
    short, full = (simulate(tmp_path, script, "--gpu", "l4", *options).json for options in ((), ("--full",)))
    assert any("--full runs every step" in note for note in short["notes"])
    assert short["time"]["total"] == pytest.approx(full["time"]["total"], rel=0.03)
    assert (short["time"]["step"] or 0) == pytest.approx(full["time"]["step"] or 0, rel=0.03)


def test_the_arithmetic_is_what_torch_counts_and_a_graph_counts_for_each_replay(tmp_path):
    run = simulate(tmp_path, LAYERS, "--gpu", "a100-80gb", "-o", "run.whyoom")
    counted = int(run.stdout.partition("flops ")[2].split()[0]) + 30 * 2 * 1024**3
    assert counted <= assemble.examine(reader.read(tmp_path / "run.whyoom")).timing.arithmetic < 1.03 * counted


@pytest.mark.slow
def test_the_minibatches_of_a_generator_with_epochs_are_not_taken_for_endless(tmp_path):
    script = """
        import torch
        net = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(40)]).cuda()
        def minibatches():
            for epoch in range(12):
                for start in range(16):
                    yield torch.empty(8, 8, device="cuda")
        steps = 0
        for update in range(100):
            for batch in minibatches():
                net(batch).sum().backward()
                steps += 1
        print("steps", steps)
    """
    run = simulate(tmp_path, script)
    assert f"steps {100 * 12 * 16}\n" in run.stdout and "Ran " in run.stdout, run
