"""Draw a race's results: chart.py RESULTS.json PICTURE.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PEER_NAMES = {"torch": "PyTorch", "torch-compile": "torch.compile", "jax": "JAX jit", "jax-scan": "JAX scan"}
OURS, PEER = "#1f6feb", "#c4c9d0"


def duration(microseconds):
    return f"{microseconds / 1000:.1f} ms" if microseconds >= 1000 else f"{microseconds:.0f} µs"


def draw(results):
    figure = Figure(figsize=(8, 0.62 * len(results) + 0.7), dpi=130, layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results.values()):
        times = dict(result["microseconds"])
        ours, fastest = times.pop("ours"), min(times, key=times.get)
        bars = axes.barh([row - 0.19, row + 0.19], [result["ratio"], 1], 0.36, color=[OURS, PEER])
        labels = [
            f"{result['ratio']:.1f}×  lockgrad, {duration(ours)}",
            f"{PEER_NAMES[fastest]}, {duration(times[fastest])}",
        ]
        axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set_yticks(range(len(results)), results, fontsize=11)
    axes.set(xticks=[], xlim=(0, 1.3 * max(each["ratio"] for each in results.values())))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title("Training steps a second, relative to the fastest peer", loc="left", fontsize=12)
    return figure


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text())).savefig(sys.argv[2])
