"""Time whole processes that train `mlp` for one step, and a cold compile of `gpt`. Needs an idle machine."""

import tempfile
from pathlib import Path
from statistics import median

import workloads
from contenders import PEERS, cold_compile_seconds, measure, our_command, peer_command

ROUNDS = 5


def one_round(job):
    with tempfile.TemporaryDirectory() as folder:
        ours = measure(our_command(job, folder))
    return {"ours": ours, **{name: measure([*peer_command(job, name), "--once"]) for name in PEERS}}


def main():
    with tempfile.TemporaryDirectory() as folder:
        job = workloads.write(Path(folder), "mlp", steps=1)
        rounds = [one_round(job) for _ in range(ROUNDS + 1)][1:]  # The first one warms every cache.
        seconds, memory = (
            {name: median(each[name][column] for each in rounds) for name in rounds[0]} for column in (0, 1)
        )
        for name in seconds:
            print(f"{name}: {seconds[name]:.2f} s, {memory[name]:.0f} MB")
        shares = (each["ours"] / min(each[name] for name in PEERS) for each in (seconds, memory))
        print("{:.2f} of the quickest peer's time, {:.2f} of the leanest peer's memory".format(*shares))
        gpt = workloads.write(Path(folder), "gpt")
        print(f"cold compile of gpt: {median(cold_compile_seconds(gpt) for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main()
