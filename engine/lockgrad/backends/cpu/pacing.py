"""Finding out, while a short step runs, whether more threads make it faster.

For a step of some microseconds that depends on how far apart the cores are, and on what else runs
on them. Both can change from one second to the next. No result depends on the answer.
"""

_TRIAL_SECONDS = 0.002
_STEADY_SECONDS = 0.04
_CLEAR_GAIN = 0.95


class Pacer:
    """Keeps to the faster of all threads and one thread, and tries the other now and then."""

    def __init__(self, guessed_step_seconds: float) -> None:
        self.together = True
        self._step_seconds = guessed_step_seconds
        self._to_beat: float | None = None
        """During a trial, the time of a step the other way."""
        self._period = 2 * _TRIAL_SECONDS
        self._steps, self._seconds = 0, 0.0

    def steps_until_review(self) -> int:
        return max(int((self._period - self._seconds) / self._step_seconds), 0) + 1

    def record(self, steps: int, seconds: float) -> None:
        self._steps += steps
        self._seconds += seconds
        self._step_seconds = max(self._seconds / self._steps, 1e-9)
        if self._seconds < self._period:
            return
        if self._to_beat is None:
            self.together, self._to_beat, self._period = not self.together, self._step_seconds, _TRIAL_SECONDS
        else:
            self.together ^= self._step_seconds > _CLEAR_GAIN * self._to_beat
            self._to_beat, self._period = None, _STEADY_SECONDS
        self._steps, self._seconds = 0, 0.0
