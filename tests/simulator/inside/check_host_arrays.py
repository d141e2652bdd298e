"""Large host arrays cost nothing, and host code still reads the right values from them."""

import copy
import gc
import inspect
import io
import os
import pickle

import numpy as np
import psutil
import pytest
import torch
from torch import nn

MIB, TIB = 1 << 20, 1 << 40


@pytest.fixture(autouse=True)
def takes_little_ram():
    """A test returns through here what it made, so that it is still alive when RAM is measured."""
    process, kept = psutil.Process(), []
    before = process.memory_full_info().pss
    yield kept
    assert process.memory_full_info().pss - before < 250 * MIB
    gc.collect()  # torch.save leaves a cycle that holds what it saved


class ReplayBuffer:
    def __init__(self):
        self.frames = np.zeros((1000, 4, 512, 512), np.float32)


def test_a_buffer_that_is_filled_row_by_row_takes_little_ram():
    buffer, before = ReplayBuffer(), psutil.Process().memory_full_info().pss
    for step in range(120):
        buffer.frames[step] = step
    assert (buffer.frames[119] == 119).all()
    assert psutil.Process().memory_full_info().pss - before < 200 << 20  # of 480 MiB written


def test_weights_that_go_back_to_the_host_take_little_ram():
    model = torch.nn.Sequential(*(torch.nn.Linear(1280, 1280, device="cuda") for _ in range(50)))
    before = psutil.Process().memory_info().rss
    model.cpu()
    assert psutil.Process().memory_info().rss - before < 50 << 20  # of 312 MiB
    assert 0 < model[7].weight.min() < model[7].weight.max() < 0.01


def test_numpy_terabytes(takes_little_ram):
    shape = (1 << 18, 1 << 16)
    zeros = np.zeros(shape, np.float32)
    made = {
        0: [zeros, np.zeros_like(zeros), np.zeros(shape, "i4", "F")],
        1: [np.ones((1 << 20, 1 << 18), np.float32), np.ones_like(zeros)],
        -7: [np.full(shape, -7, np.int32), np.full_like(zeros, -7)],
    }
    takes_little_ram += [made, np.empty(shape, np.float32), np.empty_like(zeros)]
    for value, arrays in made.items():
        for array in arrays:
            assert type(array) is np.ndarray and array.nbytes >= TIB // 16
            array[5, 5] = 9
            assert [array[0, 0], array[5, 5], array[77777, 5], array[-1, -1]] == [value, 9, value, value]
    assert made[0][2].flags.f_contiguous


def test_numpy_keeps_its_habits():
    array = np.zeros(MIB)
    assert array.flags.owndata and array.base is None
    array.resize(2 * MIB, refcheck=False)
    assert pickle.loads(pickle.dumps(np.zeros)) is np.zeros and np.zeros.__name__ == "zeros"
    assert "shape" in inspect.signature(np.ones).parameters
    assert type("Holder", (), {"make": np.zeros})().make(3).shape == (3,)
    assert np.ma.zeros(2).tolist() == [0, 0]
    assert np.full((16 * MIB, 2), [1, 2], np.int16)[-1].tolist() == [1, 2]
    with pytest.raises(MemoryError):
        np.zeros(1 << 59)

    class Duck:
        def __array_function__(self, function, *_):
            return {np.empty_like: "empty", np.zeros_like: "zeros"}[function]

    assert (np.empty_like(Duck()), np.zeros_like(Duck())) == ("empty", "zeros")


def test_torch_terabytes(takes_little_ram):
    shape = (1 << 20, 1 << 18)
    made = {0: torch.zeros(shape), 1: torch.ones(shape), 2.5: torch.full((1 << 18, 1 << 16), 2.5)}
    takes_little_ram += [made, torch.empty(shape), torch.empty_like(made[0])]
    for value, tensor in made.items():
        tensor[5, 5] = 9
        assert [tensor[0, 0], tensor[5, 5], tensor[77777, 5], tensor[-1, -1]] == [value, 9, value, value]
    assert made[1].zero_()[5, 5] == 0


def test_random_data_has_its_distribution(takes_little_ram):
    first, second = torch.rand(256 * MIB), torch.randn(256 * MIB)
    takes_little_ram += [first, second]
    assert (first[-MIB:] < 0.01).float().mean() == pytest.approx(0.01, rel=0.1)
    assert second[-MIB:].std() == pytest.approx(1, rel=0.01)
    assert not torch.equal(first[:100], torch.rand(64 * MIB)[:100])


def test_zeroing_reaches_whoever_shares_the_memory(tmp_path):
    file = np.memmap(tmp_path / "data", np.uint8, "w+", shape=64 * MIB)
    file[MIB] = 1
    torch.from_numpy(file).zero_()
    assert np.fromfile(tmp_path / "data", np.uint8, 1, offset=MIB) == 0
    tensor = torch.empty(64 * MIB, dtype=torch.uint8)
    alias = tensor.numpy()
    tensor.fill_(3)
    assert alias[-1] == 3


def test_copies_and_casts_of_a_model_equal_it(takes_little_ram):
    model = nn.Sequential(nn.Embedding(8192, 8192, padding_idx=3), nn.Linear(8192, 8192), nn.Linear(4096, 4096))
    nn.init.orthogonal_(model[1].weight)
    nn.init.trunc_normal_(model[2].weight, std=0.02, a=-0.03, b=0.03)
    model[1].weight.data[4000, :3] = torch.tensor([1.0, 2.0, 3.0])
    half = copy.deepcopy(model).to(torch.bfloat16)
    takes_little_ram += [model, half, copy.deepcopy(model.state_dict())]
    for mine, theirs in zip(model.parameters(), half.parameters(), strict=True):
        rows = [0, 3, 4000, -1]
        assert torch.equal(mine[rows].bfloat16(), theirs[rows])
    assert not half[0].weight[3].any() and half[1].weight[4000, :3].tolist() == [1, 2, 3]
    assert model[1].weight[0].norm().item() == pytest.approx(1, rel=0.05)
    assert 0 < model[2].weight[0].abs().max() <= 0.03
    assert torch.arange(4.0).div(64).mul(2**63).tolist() == [n * 2.0**57 for n in range(4)]


def test_loaded_weights_are_real_on_the_device():
    layer = nn.Linear(512, 512, bias=False)
    layer.load_state_dict({"weight": 2 * torch.eye(512)})
    assert layer.cuda()(torch.ones(1, 512, device="cuda")).sum().item() == 1024


def test_counting_an_array_keeps_no_device_tensor_alive():
    def step():
        on_device = torch.ones(1024, device="cuda")
        return len(on_device), torch.empty(MIB), np.zeros(MIB), np.ones(16 * MIB)

    before = torch.cuda.memory_allocated()
    step()
    assert torch.cuda.memory_allocated() == before


def test_weights_can_be_freed_and_grown_again():
    storage = nn.Linear(512, 512).weight.untyped_storage()
    assert storage.resize_(0).nbytes() == 0 and storage.resize_(MIB).nbytes() == MIB


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("library", ["torch", "safetensors"])
def test_saving_a_large_model_takes_no_disk(tmp_path, device, library):
    path = tmp_path / "model"
    state = nn.Linear(2048, 4096).to(device).state_dict() | {"step": torch.tensor(7)}
    if library == "torch":
        torch.save(state, path)
        loaded = torch.load(path, mmap=True, map_location="cpu")
    else:
        safetensors = pytest.importorskip("safetensors.torch")
        safetensors.save_file(state, path, {"format": "pt"})
        loaded = safetensors.load_file(path)
    assert os.stat(path).st_blocks * 512 < MIB
    assert loaded["weight"].shape == (4096, 2048) and loaded["step"] == 7
    assert torch.equal(loaded["bias"], state["bias"].cpu())


def test_saving_many_small_layers_takes_no_disk(tmp_path):
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(20))).cuda()
    torch.save(model.state_dict(), path := tmp_path / "model")
    assert path.stat().st_blocks * 512 < MIB and path.stat().st_size > 20 * MIB
    model.load_state_dict(torch.load(path))


def test_a_large_model_can_be_saved_to_a_stream_that_cannot_seek():
    class Pipe(io.BytesIO):
        seek = None

        def seekable(self):
            return False

    torch.save(nn.Linear(2048, 4096).cuda().state_dict(), pipe := Pipe())
    assert torch.load(io.BytesIO(pipe.getvalue()))["weight"].shape == (4096, 2048)


def test_a_distributed_checkpoint_takes_no_disk(tmp_path):
    from torch.distributed import checkpoint

    checkpoint.save(nn.Linear(2048, 4096).cuda().state_dict(), checkpoint_id=tmp_path)
    (file,) = tmp_path.glob("*.distcp")
    assert file.stat().st_blocks * 512 < MIB and file.stat().st_size > 32 * MIB
