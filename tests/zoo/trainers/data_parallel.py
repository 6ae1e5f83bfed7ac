"""A data-parallel training with warm-up and a distributed checkpoint: `torchrun ... data_parallel.py ddp|fsdp2`."""

import sys

import torch
import torch.distributed.checkpoint as distributed_checkpoint
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

distributed.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(64, 32), nn.Sequential(nn.Linear(32, 64), nn.SiLU()), nn.Linear(64, 64))
if sys.argv[1] == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
else:
    for module in (model[1], model):
        fully_shard(module, mesh=distributed.init_device_mesh("cpu", (distributed.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 4)
for _ in range(4):
    tokens = torch.randint(0, 64, (8, 16)).chunk(distributed.get_world_size())[distributed.get_rank()]
    nn.functional.cross_entropy(model(tokens).flatten(0, 1), (tokens.flatten() + 1) % 64).backward()
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    distributed_checkpoint.save(model.state_dict(), checkpoint_id="checkpoint")
distributed.destroy_process_group()
