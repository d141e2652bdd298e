"""Two ranks try each collective. Run on "cpu", it checks the expected values against real gloo."""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
on_gpu = sys.argv[1] == "cuda"
if on_gpu:
    torch.cuda.set_device(rank)
dist.init_process_group(device_id=rank if on_gpu else None, backend=None if on_gpu else "gloo")
assert dist.get_backend() == ("nccl" if on_gpu else "gloo")


def tensor(*numbers):
    return torch.tensor(numbers, device=sys.argv[1])


def check_reductions(group=None):
    for op, expected in ((dist.ReduceOp.SUM, 5), (dist.ReduceOp.MAX, 3), (dist.ReduceOp.PRODUCT, 6)):
        value = tensor(rank + 2)
        dist.all_reduce(value, op, group)
        assert value.item() == expected, op
    value = tensor(rank + 1.0)
    dist.all_reduce(value, dist.ReduceOp.AVG, group, async_op=True).wait()
    assert value.item() == 1.5
    dist.reduce(value, 1, group=group)
    assert rank == 0 or value.item() == 3
    dist.reduce_scatter_tensor(value, tensor(1.0, 2.0 + rank), group=group)
    assert value.item() == (2, 5)[rank]
    dist.reduce_scatter(value, [tensor(2.0), tensor(3.0 + rank)], group=group)
    assert value.item() == (4, 7)[rank]


def check_moves():
    value, parts, whole = tensor(rank + 7), [tensor(0), tensor(0)], tensor(0, 0)
    dist.all_gather(parts, value)
    dist.all_gather_into_tensor(whole, value)
    assert torch.cat(parts).tolist() == whole.tolist() == [7, 8]
    dist.broadcast(value, 1)
    assert value.item() == 8
    dist.scatter(value, [tensor(1), tensor(2)] if rank else None, src=1)
    dist.gather(value, None if rank else parts)
    assert rank or torch.cat(parts).tolist() == [1, 2]
    received = tensor(0, 0, 0) if rank else tensor(0, 0)
    sent = tensor(4, 5) if rank else tensor(1, 2, 3)
    dist.all_to_all_single(received, sent, [2, 1] if rank else [1, 1], [1, 1] if rank else [1, 2])
    assert received.tolist() == ([1, 4], [2, 3, 5])[rank]
    both_receive_first = [dist.P2POp(dist.irecv, value, 1 - rank), dist.P2POp(dist.isend, tensor(rank + 20), 1 - rank)]
    for request in dist.batch_isend_irecv(both_receive_first):
        request.wait()
    assert value.item() == 21 - rank


def check_objects():
    gathered = [None, None]
    dist.all_gather_object(gathered, {"rank": rank, "text": "x" * 2_000_000 * rank})
    assert [(each["rank"], len(each["text"])) for each in gathered] == [(0, 0), (1, 2_000_000)]
    names = [f"from {rank}"]
    dist.broadcast_object_list(names, src=1)
    assert names == ["from 1"]


check_reductions()
check_reductions(dist.new_group(backend="gloo"))
check_moves()
check_objects()
check_reductions(dist.new_group())
if on_gpu:
    dist.all_reduce(torch.ones(1 << 30, device="cuda"))  # 4 GiB, which must not travel
dist.barrier()
dist.destroy_process_group()
print(f"rank {rank} agrees\n", end="")
