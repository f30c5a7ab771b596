import threading

import numpy as np

from lockgrad.runtime import Indexed
from tests.modes import as_step, named, normal


def test_claiming_memory_waits_for_the_step_that_another_thread_runs(monkeypatch):
    program = as_step(lambda x: (x @ x).softmax()).prepare(**named([normal(40, 40)]))
    claiming, run_steps, kept = threading.Thread(target=program.claim_memory), program._run_steps, []

    def run_while_claiming(bases):
        run_steps(bases)
        claiming.start()
        claiming.join(0.1)
        kept.append(program._arena.memory.any())

    monkeypatch.setattr(program, "_run_steps", run_while_claiming)
    program.run({"input00": Indexed(normal(1, 40, 40), np.arange(1))}, 1)
    claiming.join()
    assert kept == [True]
