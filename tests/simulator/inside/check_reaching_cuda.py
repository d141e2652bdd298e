"""Every ordinary way to reach CUDA."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CUDA = torch.device("cuda", 0)
WAYS = {
    "cuda()": lambda: torch.ones(3).cuda(),
    "cuda(0)": lambda: torch.ones(3).cuda(0, non_blocking=True),
    "to(name)": lambda: torch.ones(3).to("cuda"),
    "to(index)": lambda: torch.ones(3).to(0),
    "to(tensor)": lambda: torch.ones(3, dtype=torch.int64).to(torch.zeros(1, device="cuda")),
    "factory": lambda: torch.ones(3, device="cuda:0"),
    "like": lambda: torch.ones_like(torch.zeros(3), device=CUDA),
    "tensor": lambda: torch.tensor([1.0, 1.0, 1.0], device="cuda"),
    "as_tensor": lambda: torch.as_tensor(torch.ones(3).numpy(), device="cuda"),
    "new": lambda: torch.zeros(1, device="cuda").new([1, 1, 1]),
    "new_tensor": lambda: torch.zeros(1, device="cuda").new_tensor([1, 1, 1]),
    "legacy": lambda: torch.cuda.FloatTensor([1, 1, 1]),
    "legacy size": lambda: torch.cuda.FloatTensor(3).fill_(1),
    "type": lambda: torch.ones(3).long().type(torch.cuda.FloatTensor),
    "type name": lambda: torch.ones(3).type("torch.cuda.FloatTensor"),
    "type_as": lambda: torch.ones(3).type_as(torch.zeros(1, device="cuda")),
    "accelerator": lambda: torch.ones(3, device=torch.accelerator.current_accelerator()),
    "deepcopy": lambda: copy.deepcopy(torch.ones(3, device="cuda")),
    "pickle": lambda: pickle.loads(pickle.dumps(torch.ones(3, device="cuda"))),
    "pinned": lambda: torch.ones(3, pin_memory=True).to("cuda", non_blocking=True),
    "dlpack": lambda: torch.from_dlpack(torch.utils.dlpack.to_dlpack(torch.ones(3, device="cuda"))),
}


@pytest.mark.parametrize("way", WAYS)
def test_way_onto_the_device(way):
    before = torch.cuda.memory_allocated()
    tensor = WAYS[way]()
    assert (tensor.device, tensor.is_cuda, tensor.dtype) == (CUDA, True, torch.float32)
    assert isinstance(tensor, torch.cuda.FloatTensor)
    assert tensor.tolist() == [1, 1, 1]
    assert torch.cuda.memory_allocated() - before == 512
    del tensor
    assert torch.cuda.memory_allocated() == before


def test_default_device():
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda
        assert torch.tensor([1]).is_cuda
    torch.set_default_device("cuda")
    try:
        layer = nn.Linear(2, 2)
        layer(torch.randn(3, 2)).sum().backward()
        assert layer.weight.grad.is_cuda
        assert torch.get_default_device() == CUDA
        assert torch.arange(3).cpu().tolist() == [0, 1, 2]
    finally:
        torch.set_default_device(None)
    assert not torch.zeros(1).is_cuda


def test_moving_a_model_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model.cuda()(torch.ones(2, device="cuda")).sum().backward()
    optimizer.step()
    assert model[0].weight is model[1].weight is weight and len(optimizer.state) == 3
    assert model.cpu()[0].weight is weight and weight.grad.is_cpu


def test_queries_describe_the_card():
    assert torch.cuda.is_available() and torch.accelerator.is_available()
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 1
    assert torch.cuda.current_device() == torch.accelerator.current_device_index() == 0
    assert torch.cuda.get_device_name() == "NVIDIA GeForce RTX 3080"
    assert torch.cuda.get_device_capability() == (8, 6)
    assert torch.cuda.is_bf16_supported()
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version()
    free, total = torch.cuda.mem_get_info()
    assert total == torch.cuda.get_device_properties(0).total_memory == 9872 << 20
    assert total - free == torch.cuda.memory_reserved()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.zeros(1, device="cuda:1")


def test_counters_follow_the_allocator():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.empty(101 << 20, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() == allocated
    assert torch.cuda.max_memory_allocated() == torch.accelerator.max_memory_allocated() == allocated + (102 << 20)
    assert torch.cuda.memory_reserved() == reserved + (102 << 20)
    assert "Allocated memory" in torch.cuda.memory_summary()
    assert sum(segment["total_size"] for segment in torch.cuda.memory_snapshot()) == torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved


def test_a_stream_has_its_own_blocks():
    side, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
    reserved = torch.cuda.memory_reserved()
    start.record()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side and side.stream_id == torch.accelerator.current_stream().stream_id
        tensor = torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
    tensor.record_stream(torch.cuda.current_stream())
    torch.cuda.current_stream().wait_stream(side)
    end.record()
    torch.cuda.synchronize()
    assert torch.cuda.memory_reserved() == reserved + (50 << 20)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert start.elapsed_time(end) >= 0
    with torch.Stream("cuda") as neutral:
        assert torch.cuda.current_stream().stream_id == neutral.stream_id != torch.cuda.default_stream().stream_id


@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load(zipped):
    model, file = nn.Linear(4, 4).cuda(), io.BytesIO()
    torch.save(model.state_dict(), file, _use_new_zipfile_serialization=zipped)
    for location, device in ((None, CUDA), ("cpu", torch.device("cpu")), (CUDA, CUDA)):
        file.seek(0)
        weight = torch.load(file, map_location=location, weights_only=zipped)["weight"]
        assert weight.device == device
        assert torch.equal(weight.cpu(), model.weight.cpu())


def test_generators():
    draws = [torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in range(2)]
    assert torch.equal(*draws)
    assert torch.Generator(device="cuda").device.type == "cuda"
    assert isinstance(torch.default_generator, torch.Generator)
    torch.cuda.manual_seed_all(5)
    assert torch.cuda.initial_seed() == 5
    with torch.random.fork_rng():
        torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())


@pytest.mark.parametrize("workers", [0, 1])
def test_data_loader_pins(workers):
    loader = DataLoader(TensorDataset(torch.arange(8.0)), batch_size=4, pin_memory=True, num_workers=workers)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches)
    assert torch.cat(batches).cuda(non_blocking=True).to("cpu", non_blocking=True).tolist() == list(range(8))


def test_threads_share_the_books():
    def train(_):
        model = nn.Linear(64, 64).to("cuda")
        for _ in range(50):
            model(torch.randn(8, 64, device="cuda")).sum().backward()
        together.wait()
        return model.weight.grad.device

    together = threading.Barrier(4)
    torch._C._cuda_clearCublasWorkspaces()
    before = torch.cuda.memory_allocated()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(train, range(4))) == {CUDA}
    assert torch.cuda.memory_allocated() - before == 5 * 8_519_680  # a workspace each, and one for backward


def test_resizing_keeps_views_and_values():
    before = torch.cuda.memory_allocated()
    tensor = torch.arange(4.0, device="cuda")
    view = tensor[:2]
    tensor.resize_(1024)
    assert view.tolist() == [0, 1] and torch.cuda.memory_allocated() - before == 4096
    tensor.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == before
    assert torch.add(torch.ones(2, device="cuda"), 1, out=torch.empty(0, device="cuda")).tolist() == [2, 2]


def test_mistakes_fail_as_on_a_gpu():
    there, here = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="same device"):
        there + here
    with pytest.raises(RuntimeError, match="same device"):
        here @ there
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        there @ torch.ones(3, 3, device="cuda")
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        there.numpy()
    assert (there + torch.tensor(1.0)).is_cuda


@pytest.mark.parametrize("where", ["tensor hook", "unpack hook", "function"])
def test_an_exception_in_backward_reaches_the_script(where):
    def fail(*_):
        raise KeyError(where)

    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda _, value: value * 2)
        backward = staticmethod(fail)

    leaf = torch.ones(2, device="cuda", requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.detach(), fail if where == "unpack hook" else lambda t: t
    ):
        result = Failing.apply(leaf) if where == "function" else leaf * leaf
    if where == "tensor hook":
        result.register_hook(fail)
    with pytest.raises(KeyError, match=where):
        result.sum().backward()
