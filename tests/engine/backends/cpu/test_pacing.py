from lockgrad.backends.cpu.pacing import Pacer


def share_of_steps_together(pacer, together_seconds, alone_seconds):
    steps = {True: 0, False: 0}
    for _ in range(60):
        count = pacer.steps_until_review()
        steps[pacer.together] += count
        pacer.record(count, count * (together_seconds if pacer.together else alone_seconds))
    return steps[True] / sum(steps.values())


def test_the_pacer_follows_whichever_way_is_faster():
    pacer = Pacer(guessed_step_seconds=1e-4)
    assert share_of_steps_together(pacer, 20e-6, 30e-6) > 0.9
    assert share_of_steps_together(pacer, 45e-6, 30e-6) < 0.1
    assert share_of_steps_together(pacer, 20e-6, 30e-6) > 0.9
