"""The real spconv 2, whose CUDA build also runs on the CPU."""

import importlib.util

import pytest
from support import simulate

ENCODER = """
    import spconv.pytorch as spconv
    import torch
    from spconv.core import ConvAlgo

    torch.manual_seed(0)
    cells = torch.nn.functional.pad(torch.randint(96, (8000, 3)).unique(dim=0), (1, 0)).int()

    def counts(device, algo):
        layers = [
            spconv.SubMConv3d(4, 16, 3, algo=algo),
            spconv.SparseConv3d(16, 16, 3, 2, 1, algo=algo),
            spconv.SparseMaxPool3d(2, algo=algo),
            spconv.SparseConvTranspose3d(16, 16, 2, 2, algo=algo),
        ]
        points, found = spconv.SparseConvTensor(torch.ones(len(cells), 4).to(device), cells.to(device), [96] * 3, 1), []
        for layer in layers:
            points = layer.to(device)(points)
            found.append(len(points.features))
        if device == "cuda":
            points.features.sum().backward()
        return found

    assert counts("cuda", None) == counts("cuda", ConvAlgo.Native) == counts("cpu", ConvAlgo.Native)
"""


@pytest.mark.skipif(not importlib.util.find_spec("spconv"), reason="needs spconv-cu126")
def test_each_layer_has_the_cells_that_it_has_on_the_cpu(tmp_path):
    run = simulate(tmp_path, ENCODER, "--gpu", "rtx3080")
    assert (run.json["verdict"], run.json["doubts"]) == ("fits", []), run
