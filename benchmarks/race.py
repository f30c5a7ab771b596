"""Race the `trainer` on PATH against PyTorch and JAX. Run it on an idle machine.

Each round runs every contender once, in turn. A ratio is the fastest peer's median step time over ours.
Our peak memory is held against the leanest peer's.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import workloads
from contenders import PEERS, our_step, peer_step, step_operations
from limit import operations_per_second

# What holds each library to AVX2: PyTorch's own kernels, its oneDNN and MKL, and XLA.
# `torch.compile` must not find code in its cache that it built for wider vectors.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CACHE_DIR": str(Path(tempfile.gettempdir(), "torchinductor-avx2")),
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
# Convolutions are many times slower under `lax.scan`, and JAX's depthwise gradient takes seconds.
HOPELESS = {"cnn": {"jax-scan"}, "resnet": {"jax-scan"}, "mobile": {"jax", "jax-scan"}}


def race(job, peers, rounds, settings, limit):
    """Print and return one job's ratio, step times and peak memory, and our share of the arithmetic limit."""
    peers = [name for name in peers if name not in HOPELESS.get(job.stem, ())]
    results = [
        {"ours": our_step(job, *settings), **{name: peer_step(job, name) for name in peers}}
        for _ in range(rounds)
    ]
    times = {name: median(each[name][0] for each in results) for name in results[0]}
    memory = {name: median(each[name][1] for each in results) for name in results[0]}
    memory_ratio = memory["ours"] / min(memory[name] for name in peers)
    ratio = min(times[name] for name in peers) / times["ours"]
    listed = ", ".join(f"{name} {microseconds:.0f} us" for name, microseconds in times.items())
    share = step_operations(job, *settings) / times["ours"] * 1e6 / limit
    shares = f"{share:.0%} of the limit, {memory_ratio:.2f} of the memory"
    print(f"{job.stem}: {ratio:.2f}x ({listed}), {shares}", flush=True)
    return {"ratio": ratio, "microseconds": times, "share_of_limit": share, "megabytes": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS), help="default: all workloads")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--odd", action="store_true", help="the same workloads at awkward sizes")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--json", type=Path, help="also write the results to this file, for chart.py")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2_ONLY)
    settings = ["cpu_target=avx2"] if options.avx2 else []
    results, limit = {}, operations_per_second(widest_lanes=8 if options.avx2 else 16)
    print(f"arithmetic limit: {limit / 1e9:.0f} GFLOP/s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            job = workloads.write(Path(folder), name, **(workloads.ODD_SIZES[name] if options.odd else {}))
            results[name] = race(job, options.peers, options.rounds, settings, limit)
    for title, group in (("small", workloads.SMALL), ("mid-sized", workloads.MID_SIZED)):
        if ratios := [results[each.__name__]["ratio"] for each in group if each.__name__ in results]:
            print(f"geometric mean, {title}: {geometric_mean(ratios):.2f}x")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
