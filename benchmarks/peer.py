"""Time one job on one peer: peer.py JOB torch|torch-compile|jax|jax-scan [--once]

Prints JSON. With --once it only trains the job through, for timing the whole process.
"""

import importlib
import json
import resource
import sys
import time

import jobs

if __name__ == "__main__":
    started = time.perf_counter()
    job, batches = jobs.load(sys.argv[1])
    library, _, variant = sys.argv[2].partition("-")
    run = importlib.import_module(f"peer_{library}").build(job, batches, variant)
    steps = job["train"]["steps"]
    if "--once" in sys.argv:
        print(json.dumps({"last_loss": run(steps)[-1]}))
        sys.exit()
    steps = max(steps // 5, 1)
    first_loss = run(steps)[0]
    warm_up = time.perf_counter() - started
    timings = []
    for _ in range(5):
        started = time.perf_counter()
        last_loss = run(steps)[-1]
        timings.append((time.perf_counter() - started) / steps)
    step = sorted(timings)[2]
    print(
        json.dumps(
            {
                "step_us": round(step * 1e6, 1),
                "start_s": round(warm_up - steps * step, 2),
                "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
                "first_loss": first_loss,
                "last_loss": last_loss,
            }
        )
    )
