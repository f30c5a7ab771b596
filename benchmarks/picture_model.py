"""Race a training step of a pretrained model of pictures against transformers. Run it on an idle machine.

Both sides tune every weight with AdamW, on the same random pictures, which are decoded before the clock
starts. Neither compiling nor the peer's first two steps are timed. The peer runs as transformers loads it,
and again with its channels last, which is often faster. Needs torch, transformers, and `trainer` on PATH.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from contenders import our_step
from PIL import Image

CLASSES, RATE, WARM_UP_STEPS = 4, 1e-4, 2


def write_job(folder, options):
    random = np.random.default_rng(0)
    for number in range(CLASSES * options.batch):
        path = folder / "pictures" / str(number % CLASSES) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (256, 256, 3), np.uint8)).save(path)
    job = {
        "data": {"type": "images", "path": "pictures", "size": options.size, "batch_size": options.batch},
        "network": {"type": "pretrained", "model": options.model},
        "loss": "cross_entropy",
        "optimizer": {"type": "adamw", "learning_rate": RATE},
        "train": {"steps": 2 * options.steps},
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


def time_peer(folder, layout, options):
    """The median step's microseconds, and the peak megabytes."""
    import torch
    import transformers

    memory_format = getattr(torch, layout)
    paths = sorted(Path(folder).glob("pictures/*/*.png"), key=lambda path: int(path.stem))
    processor = transformers.AutoImageProcessor.from_pretrained(options.model)
    size = dict.fromkeys(dict(processor.size), options.size)
    pixels = processor([Image.open(path) for path in paths], size=size, return_tensors="pt")["pixel_values"]
    pixels = pixels.contiguous(memory_format=memory_format)
    labels = torch.tensor([int(path.parent.name) for path in paths])
    batches = list(zip(pixels.split(options.batch), labels.split(options.batch), strict=True))
    model = transformers.AutoModelForImageClassification.from_pretrained(
        options.model, num_labels=CLASSES, ignore_mismatched_sizes=True
    ).to(memory_format=memory_format)
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, fused=True)
    seconds = []
    for step in range(WARM_UP_STEPS + options.steps):
        x, y = batches[step % len(batches)]
        started = time.perf_counter()
        optimizer.zero_grad()
        model(x, labels=y).loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - started)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return median(seconds[WARM_UP_STEPS:]) * 1e6, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="microsoft/resnet-18")
    parser.add_argument("--size", type=int, default=224, help="a picture's side")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10, help="the peer's timed steps; we take twice as many")
    parser.add_argument("--as-peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(time_peer(*options.as_peer, options)))
        return
    with tempfile.TemporaryDirectory() as folder:
        ours, our_megabytes = our_step(write_job(Path(folder), options))
        print(f"ours: {ours / 1e3:.0f} ms a step, {our_megabytes:.0f} MB", flush=True)
        for name, layout in (("transformers", "contiguous_format"), ("with channels last", "channels_last")):
            command = [sys.executable, *sys.argv, "--as-peer", folder, layout]
            theirs, megabytes = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            ratios = f"ours is {theirs / ours:.2f}x as fast, in {our_megabytes / megabytes:.2f} of the memory"
            print(f"{name}: {theirs / 1e3:.0f} ms a step, {megabytes:.0f} MB; {ratios}", flush=True)


if __name__ == "__main__":
    main()
