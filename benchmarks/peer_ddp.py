"""Time one job under PyTorch's DistributedDataParallel: peer_ddp.py JOB RANKS

Prints the microseconds of a step. Each rank has one thread, and one rank alone runs the bare model.
"""

import sys
import tempfile
import time

import jobs
import torch
from peer_torch import LOSSES, Net, minimize, optimizer
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

WARM_UP_STEPS = 10


def train(rank, ranks, path, meeting_place):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", f"file://{meeting_place}/ranks", rank=rank, world_size=ranks)
    job, whole_batches = jobs.load(path)
    batches = [
        {name: torch.from_numpy(array).tensor_split(ranks)[rank] for name, array in batch.items()}
        for batch in whole_batches
    ]
    net = Net(job["network"]["layers"])
    net(batches[0]["x"], batches[0])
    model = net if ranks == 1 else DistributedDataParallel(net, gradient_as_bucket_view=True)
    update, loss = optimizer(job["optimizer"], net), LOSSES[job["loss"]]

    def seconds_per_step(steps):
        started = time.perf_counter()
        for step in range(steps):
            batch = batches[step % len(batches)]
            minimize(loss(model(batch["x"], batch), batch["label"]), update)
        return (time.perf_counter() - started) / steps

    seconds_per_step(WARM_UP_STEPS)
    seconds = seconds_per_step(job["train"]["steps"])
    if rank == 0:
        print(seconds * 1e6, flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(train, (count, sys.argv[1], folder), nprocs=count)
