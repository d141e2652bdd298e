"""Pickled objects over NCCL and over gloo, then a sharded checkpoint, which is planned with those."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel

dist.init_process_group("nccl")
size = dist.get_world_size()
for group in (None, dist.new_group(backend="gloo")):
    gathered, everyones, mine, shared = [None] * size, [None] * size, [None], ["plan"]
    dist.gather_object({"rows": 3}, gathered, group=group)
    dist.all_gather_object(everyones, "done", group=group)
    dist.scatter_object_list(mine, list(range(7, 7 + size)), group=group)
    dist.broadcast_object_list(shared, group=group)
    dist.barrier(group)
    assert (gathered, everyones, mine, shared) == ([{"rows": 3}] * size, ["done"] * size, [7], ["plan"])
assert torch.cuda.max_memory_allocated() > 0  # NCCL carries them on the card

count = torch.tensor([2])
dist.all_reduce(count, group=group)
assert count.item() == 2 * size

models = [FullyShardedDataParallel(torch.nn.Linear(64, 64).cuda())]
if fully_shard := getattr(dist.fsdp, "fully_shard", None):
    models.append(fully_shard(torch.nn.Linear(64, 64).cuda()))
for number, model in enumerate(models):
    state = get_model_state_dict(model)
    checkpoints.save(state, checkpoint_id=f"checkpoint-{number}")
    checkpoints.load(state, checkpoint_id=f"checkpoint-{number}")
