"""Race the `trainer` on PATH against PyTorch and JAX. Run it on an idle machine.

Each round runs every contender once, in turn. A ratio is the fastest peer's median step time over ours.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import workloads
from contenders import PEERS, our_step_time, peer_step_time, step_size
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


def race(job, peers, rounds, settings, limit):
    """Print and return one job's ratio, its step times, and our share of the arithmetic limit."""
    if job.stem == "cnn":  # Scan is ten times slower than the other peers there.
        peers = [name for name in peers if name != "jax-scan"]
    results = [
        {"ours": our_step_time(job, *settings), **{name: peer_step_time(job, name) for name in peers}}
        for _ in range(rounds)
    ]
    times = {name: median(result[name] for result in results) for name in results[0]}
    ratio = min(times[name] for name in peers) / times["ours"]
    listed = ", ".join(f"{name} {microseconds:.0f} us" for name, microseconds in times.items())
    share = step_size(job)[1] / times["ours"] * 1e6 / limit
    print(f"{job.stem}: {ratio:.2f}x ({listed}), {share:.0%} of the limit", flush=True)
    return {"ratio": ratio, "microseconds": times, "share_of_limit": share}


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
    print(f"geometric mean: {geometric_mean(each['ratio'] for each in results.values()):.2f}x")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
