"""Race the `trainer` on PATH against PyTorch on a GPU, eager and with CUDA graphs. Needs an idle machine."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import torch
import workloads
from contenders import our_step_time, peer_step

PEERS = ["torch_gpu", "torch_gpu-graphs"]


def race(job, rounds):
    peers = PEERS[:1] if job.stem == "embedding" else PEERS  # SparseAdam cannot be captured.
    results = [
        {"ours": our_step_time(job, "device=cuda"), **{name: peer_step(job, name)[0] for name in peers}}
        for _ in range(rounds)
    ]
    times = {name: median(result[name] for result in results) for name in results[0]}
    listed = ", ".join(f"{name} {microseconds:.0f} us" for name, microseconds in times.items())
    print(f"{job.stem}: {min(times[name] for name in peers) / times['ours']:.2f}x ({listed})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS), help="default: all workloads")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            race(workloads.write(Path(folder), name), options.rounds)


if __name__ == "__main__":
    main()
