"""What cuDNN asks the allocator for, in seeded random calls. Prints a line of JSON for each call.

    python cudnn_calls.py (recurrent|convolution|batch_norm|attention) FIRST_SEED COUNT

It runs on a GPU or under `whyoom simulate --full`. A request is its size in bytes, and a free is the same below zero.
Convolutions get room for their result and little else, so `refused` lists the workspaces that cuDNN would have
preferred, the best first.
"""

import contextlib
import gc
import json
import random
import sys
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests/simulator/layers"))
import layer_requests

MIB = 1 << 20
SIMULATED = "whyoom.runtime.device.meter" in sys.modules
recorder = layer_requests.Simulated() if SIMULATED else layer_requests.Real()


def blank(*shape, dtype, last=False):
    tensor = torch.empty(shape[0], *shape[2:], shape[1], dtype=dtype, device="cuda").movedim(-1, 1) if last else None
    return (torch.empty(shape, dtype=dtype, device="cuda") if tensor is None else tensor).requires_grad_()


def both_ways(forward, leaves):
    recorder.start()
    output = forward()
    found = {"forward": layer_requests.tidy(recorder.stop())}
    if output.requires_grad:
        gradient = torch.empty_like(output)
        recorder.start()
        gradients = torch.autograd.grad(output, leaves, gradient)
        found["backward"] = layer_requests.tidy(recorder.stop())
        del gradients
    return found


def draw_recurrent(pick):
    kind = pick(["LSTM", "LSTM", "LSTM", "GRU", "GRU", "RNN"])
    hidden, layers = pick([16, 50, 64, 100, 128, 256, 320, 512, 777, 1024, 2048]), pick([1, 1, 2, 2, 3, 4])
    return {
        "kind": kind, "steps": pick([1, 2, 7, 16, 35, 64, 100, 257]), "batch": pick([1, 3, 8, 20, 32, 64, 129, 512]),
        "width": pick([4, 30, 64, 128, 300, 512, 1024]), "hidden": hidden, "layers": layers,
        "both": pick([False, False, True]), "dtype": pick(["float32"] * 4 + ["float16", "float16", "bfloat16"]),
        "train": pick([True, True, False]), "dropout": pick([0, 0, 0.3]) if layers > 1 else 0,
        "projected": pick([0] * 6 + [hidden // 2]) if kind == "LSTM" else 0, "packed": pick([False] * 5 + [True]),
    }  # fmt: skip


def recurrent(kind, steps, batch, width, hidden, layers, both, dtype, train, dropout, projected, packed):
    dtype, more = getattr(torch, dtype), {"proj_size": projected} if projected else {}
    layer = getattr(nn, kind)(
        width, hidden, layers, bidirectional=both, dropout=dropout, device="cuda", dtype=dtype, **more
    ).train(train)
    source = leaf = blank(steps, batch, width, dtype=dtype)
    if packed:
        lengths = [max(1, steps - steps * row // batch) for row in range(batch)]
        source = nn.utils.rnn.pack_padded_sequence(source.detach(), lengths)
        leaf = source.data.requires_grad_()
    with torch.set_grad_enabled(train):
        return both_ways(lambda: _output(layer, source), [leaf, *layer.parameters()])


def _output(layer, source):
    output = layer(source)[0]
    return output if isinstance(output, torch.Tensor) else output.data


def draw_convolution(pick):
    dims = pick([1, 2, 2, 2, 2, 2, 2, 3])
    inputs, outputs = pick([1, 3, 4, 16, 32, 64, 64, 128, 256, 512, 1024]), pick([8, 16, 32, 64, 64, 128, 256, 512])
    kernel = pick([1, 1, 3, 3, 3, 3, 4, 5, 7] if dims < 3 else [1, 3, 3])
    side = pick({1: [128, 1000, 16000], 2: [7, 14, 28, 56, 84, 112, 224], 3: [8, 16, 32, 64]}[dims])
    groups, transposed = pick([1] * 8 + [4, inputs]) if inputs % 4 == 0 else 1, pick([False] * 7 + [True])
    outputs, stride = inputs if groups == inputs > 1 else outputs, pick([1, 1, 1, 2])
    largest = max(inputs, outputs * (stride**dims if transposed else 1)) * side**dims
    return {
        "dims": dims, "batch": max(1, min(10_000, pick([8, 20, 50, 120]) * MIB // largest)), "inputs": inputs,
        "outputs": outputs, "side": side, "kernel": kernel, "stride": stride, "groups": groups,
        "transposed": transposed, "dtype": pick(["float32", "float32", "float16", "bfloat16"]),
        "last": dims > 1 and pick([False, False, True]),
    }  # fmt: skip


@contextlib.contextmanager
def room_for(size):
    """The slack is one segment of each pool."""
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + max(size + 2 * MIB, 20 * MIB) + 22 * MIB
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(0).total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def convolution(dims, batch, inputs, outputs, side, kernel, stride, groups, transposed, dtype, last):
    options = {"dtype": getattr(torch, dtype), "last": last}
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    source, weight = blank(batch, inputs, *[side] * dims, **options), blank(*channels, *[kernel] * dims, **options)
    geometry = [stride] * dims, [kernel // 2] * dims, [1] * dims, transposed, [0] * dims, groups
    shape = torch.convolution(*(torch.empty(t.shape, device="meta") for t in (source, weight)), None, *geometry).shape
    gradient = blank(*shape, **options)

    def backward(*wanted):
        return torch.ops.aten.convolution_backward(gradient, source, weight, None, *geometry, [*wanted, False])

    found = {"bytes": [source.nbytes, weight.nbytes, gradient.nbytes]}
    for name, result, run in (
        ("output", gradient, lambda: torch.convolution(source, weight, None, *geometry)),
        ("input", source, lambda: backward(True, False)),
        ("weight", weight, lambda: backward(False, True)),
    ):
        with torch.no_grad(), room_for(result.nbytes):
            recorder.start()
            try:
                run()
                found[name] = {"requests": layer_requests.tidy(recorder.stop())}
            except RuntimeError as error:
                found[name] = {"error": str(error)[:60]}
            if not SIMULATED:
                trace = torch.cuda.memory._snapshot()["device_traces"][0]
                found[name]["refused"] = [entry["size"] for entry in trace if entry["action"] == "oom"]
    return found


def draw_batch_norm(pick):
    dims, channels = pick([1, 2, 2, 2, 3]), pick([3, 16, 24, 64, 100, 256, 1024, 2048])
    side = pick({1: [50, 1000], 2: [1, 7, 14, 56, 112], 3: [8, 32]}[dims])
    return {
        "shape": [max(2, min(pick([2, 16, 64, 256]), 100 * MIB // channels // side**dims)), channels, *[side] * dims],
        "dtype": pick(["float32", "float16", "bfloat16"]), "last": dims > 1 and pick([False, True]),
        "train": pick([True, True, True, False]),
    }  # fmt: skip


def batch_norm(shape, dtype, last, train):
    layer = getattr(nn, f"BatchNorm{len(shape) - 2}d")(shape[1], device="cuda").train(train)
    source = blank(*shape, dtype=getattr(torch, dtype), last=last)
    return both_ways(lambda: layer(source), [source, *layer.parameters()])


def draw_attention(pick):
    heads, queries = pick([4, 8, 12, 32]), pick([1, 50, 128, 197, 512, 1000, 2048])
    return {
        "batch": pick([1, 2, 8, 30]), "heads": heads, "groups": pick([heads] * 3 + [heads // 4]), "queries": queries,
        "keys": pick([max(queries, 2)] * 3 + [77, 1024]), "head": pick([32, 40, 64, 64, 128]),
        "dtype": pick(["float16", "bfloat16"]), "mask": pick([None, None, "causal", "padding"]),
        "dropout": pick([0, 0, 0, 0.1, 0.25]),
    }  # fmt: skip


def attention(batch, heads, groups, queries, keys, head, dtype, mask, dropout):
    sizes = (queries, heads), (keys, groups), (keys, groups)
    leaves = [blank(batch, *size, head, dtype=getattr(torch, dtype)) for size in sizes]
    given = torch.ones(batch, 1, queries, keys, dtype=torch.bool, device="cuda") if mask == "padding" else None
    options = {"is_causal": mask == "causal", "enable_gqa": groups != heads}
    nodes = []

    def forward():
        by_head = (leaf.transpose(1, 2) for leaf in leaves)
        output = functional.scaled_dot_product_attention(*by_head, given, dropout, **options)
        nodes.append(output.grad_fn.name())
        return output

    return both_ways(forward, leaves) | {"kernel": nodes[0]}


def main(family, first, count):
    warnings.simplefilter("ignore")
    torch.cuda.init()
    for seed in range(int(first), int(first) + int(count)):
        call = globals()[f"draw_{family}"](random.Random(seed).choice)
        try:
            found = globals()[family](**call)
        except RuntimeError as error:
            found = {"error": str(error)[:100]}
        print(json.dumps({"family": family, "seed": seed, "call": call, **found}), flush=True)
        gc.collect()
        gc.freeze()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
