import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lockgrad.backends.cpu.threads import ThreadTuner
from tests.modes import as_step, named, normal, run


def share_of_steps_together(tuner, together_seconds, alone_seconds, total=200_000):
    steps = {True: 0, False: 0}
    while sum(steps.values()) < total:
        count = tuner.steps_until_review()
        steps[tuner.together] += count
        tuner.record(count, count * (together_seconds if tuner.together else alone_seconds))
    return steps[True] / sum(steps.values())


def test_the_tuner_follows_whichever_way_is_faster():
    tuner = ThreadTuner(guessed_step_seconds=1e-4)
    assert share_of_steps_together(tuner, 20e-6, 30e-6) > 0.9
    assert share_of_steps_together(tuner, 45e-6, 30e-6) < 0.1
    assert share_of_steps_together(tuner, 20e-6, 30e-6) > 0.9


def test_a_slow_start_of_the_workers_costs_a_short_run_few_steps_on_one_thread():
    tuner = ThreadTuner(guessed_step_seconds=1e-4)
    tuner.record(1, 0.005)
    assert share_of_steps_together(tuner, 40e-6, 70e-6, total=5000) > 0.985


X = normal(200, 200)


def shared_step():
    step = as_step(lambda x: (x @ x).tanh() @ x.T, threads=3)
    assert step.backend(**named([X])).schedule.workers == 3
    return lambda: step(**named([X]))["0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_workers_of_its_own():
    step = shared_step()
    expected = step()
    if not (child := os.fork()):
        os._exit(int(not np.array_equal(step(), expected)))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("one_each", [True, False])
def test_steps_may_be_called_from_several_threads(one_each):
    first = shared_step()
    expected, steps = first(), [shared_step() if one_each else first for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda step: step(), steps * 20))
    assert all(np.array_equal(result, expected) for result in results)


def test_denormals_are_flushed_inside_a_step_and_not_after_it():
    small = np.float32([1e-30])
    assert run(lambda x: x * 1e-10, small)[0] == 0
    assert small * np.float32(1e-10) > 0
