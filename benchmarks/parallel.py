"""Race one rank against several, each of one thread, beside PyTorch's DistributedDataParallel.

The batch stays the same and is split over the ranks. Run it on an idle machine with a real core for each
rank, with the `trainer` on PATH, in the Python that has PyTorch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import workloads
from contenders import our_step_time


def ours(job, ranks):
    # `threads` is divided among a machine's ranks.
    return our_step_time(job, f"threads={ranks}", f"parallel={{strategy: data, devices: {ranks}}}")


def torch_ddp(job, ranks):
    command = [sys.executable, Path(__file__).with_name("peer_ddp.py"), job, str(ranks)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout)


def race(job, ranks, rounds):
    """Each contender's median microseconds for a step, on one rank and on `ranks`."""
    entries = [(contender, count) for contender in (ours, torch_ddp) for count in (1, ranks)]
    times = zip(
        *([contender(job, count) for contender, count in entries] for _ in range(rounds)), strict=True
    )
    results = {}
    for (contender, count), each in zip(entries, times, strict=True):
        results.setdefault(contender.__name__, {})[count] = median(each)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = race(workloads.write(Path(folder), "gpt", options.steps), options.ranks, options.rounds)
    for name, times in results.items():
        one, several = times[1] / 1000, times[options.ranks] / 1000
        print(f"{name}: 1 rank {one:.1f} ms, {options.ranks} ranks {several:.1f} ms, {one / several:.2f}x")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
