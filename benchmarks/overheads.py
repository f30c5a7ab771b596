"""What a step pays for shuffling, a larger vocabulary, and shared cores. Needs an idle machine."""

import argparse
import gzip
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import workloads
import yaml
from contenders import our_step_time

ROUNDS = 5
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's package dataset-fashion-mnist
BATCH = 128


def compare(title, plain, burdened):
    """Run both in turn, and print their median step times."""
    before, after = map(median, zip(*((plain(), burdened()) for _ in range(ROUNDS)), strict=True))
    print(f"{title}: {after / before:.2f}x ({before:.0f} us, then {after:.0f} us)", flush=True)


def shuffling(folder, fashion):
    files = {
        "images": fashion / "train-images-idx3-ubyte.gz",
        "labels": fashion / "train-labels-idx1-ubyte.gz",
    }
    x, y = (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
        for path, header in zip(files.values(), (16, 8), strict=True)
    )
    rows = len(y) // BATCH * BATCH
    x = x[: rows * 784].reshape(-1, BATCH, 1, 28, 28) / np.float32(255)
    np.savez(folder / "batches.npz", x=x, y=y[:rows].reshape(-1, BATCH).astype(np.int64))
    sources = {
        "prebatched": {"type": "arrays", "path": "batches.npz", "target": "y", "prebatched": True},
        "shuffled": {"type": "idx", **{key: str(path) for key, path in files.items()}, "batch_size": BATCH},
    }
    job = {
        "network": {"layers": ["flatten", *workloads.dense([256, 128, 10], "relu")]},
        "loss": "cross_entropy",
        "optimizer": {"type": "adamw", "learning_rate": 0.002},
        "scheduler": "cosine_annealing_decay",
        "train": {"epochs": 5},
    }
    for name, source in sources.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"data": source, **job}))
    compare(
        "shuffled over prebatched", *(partial(our_step_time, folder / f"{name}.yaml") for name in sources)
    )


def vocabulary(folder):
    jobs = (workloads.write(folder / str(users), "embedding", users=users) for users in (10**6, 10**7))
    compare("ten million rows over one million", *(partial(our_step_time, job) for job in jobs))


def sharing(folder):
    def slower_of_two(job):
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(our_step_time, [job, job]))

    # Long enough that the two overlap for nearly all their steps.
    for name, steps in {"gan": 60_000, "mlp": 3000, "gpt": 80}.items():
        job = workloads.write(folder, name, steps)
        compare(f"two of {name} at once over one", partial(our_step_time, job), partial(slower_of_two, job))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["shuffling", "vocabulary", "sharing"])
    parser.add_argument(
        "--fashion", type=Path, default=FASHION, help="a folder with Fashion-MNIST's .gz files"
    )
    options = parser.parse_args()
    known = {
        "shuffling": partial(shuffling, fashion=options.fashion),
        "vocabulary": vocabulary,
        "sharing": sharing,
    }
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            known[name](Path(folder))


if __name__ == "__main__":
    main()
