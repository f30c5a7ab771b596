"""How step time and compile time grow at ten times the batch, the width or the depth.

Each figure is the larger job's over the smaller's. Needs an idle machine.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import workloads
from contenders import cold_compile_seconds, our_step_time, step_nodes, step_operations

LARGER = {
    "mlp": {
        "batch": {"batch": 1280},
        "width": {"hidden": (2560, 1280)},
        "depth": {"hidden": (256, 128) * 10},
    },
    "cnn": {"batch": {"batch": 640}, "width": {"channels": (160, 320)}},
    "gpt": {"batch": {"batch": 120}, "width": {"width": 1280}, "depth": {"depth": 40}},
}
OPERATIONS_IN_A_RUN = 3e11  # about a second


def measure(folder, name, sizes):
    """The microseconds that an operation takes, the seconds of a cold compile, and the graph's nodes."""
    job = workloads.write(folder, name, **sizes)
    nodes, operations = step_nodes(job), step_operations(job)
    length = f"train.steps={max(int(OPERATIONS_IN_A_RUN / operations), 3)}"
    step = median(our_step_time(job, length) for _ in range(3))
    return step / operations, cold_compile_seconds(job), nodes


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            base = measure(Path(folder), name, {})
            for what, sizes in LARGER[name].items():
                larger = measure(Path(folder), name, sizes)
                time, compiling, graph = (after / before for after, before in zip(larger, base, strict=True))
                print(
                    f"{name}, ten times the {what}: time per operation {time:.2f}x, "
                    f"compile time {compiling:.2f}x, graph {graph:.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:] or LARGER)
