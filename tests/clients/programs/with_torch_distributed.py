# SPDX-License-Identifier: MIT
"""One rank of torch.distributed: BACKEND RANK RANKS MEETING_FILE. Rank N uses GPU N.

Gloo reduces on the host and only copies to and from the GPU, so its sums are right in a dry run.
"""

import sys

import torch
import torch.distributed as dist

backend, rank, ranks, meeting = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
torch.cuda.set_device(rank)
dist.init_process_group(backend, f"file://{meeting}", rank=rank, world_size=ranks)

values = torch.arange(1000.0)
total = (values * (rank + 1)).cuda()
dist.all_reduce(total)
assert torch.equal(total.cpu(), values * sum(range(1, ranks + 1)))
print("all_reduce: ok")

model = torch.nn.Linear(16, 4).cuda()
# A dry run skips the kernels that the ranks would compare their parameters with.
reducer = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
reducer(torch.ones(8, 16).cuda()).sum().backward()
torch.cuda.synchronize()
dist.destroy_process_group()
print("backward: ok")
