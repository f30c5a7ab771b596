"""Finding the op that made a run's numbers NaN or infinite, after the failure: a sound run pays nothing.

A run is deterministic. So a copy of it replays the steps from the last checkpoint to the first that spoils
a loss or a tensor, and runs that one op by op.
"""

import dataclasses
import linecache
import math
import time
from collections.abc import Mapping

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.runtime.non_finite import NonFiniteOp, find_non_finite
from lockgrad.step import Indexed
from lockgrad_cli.config import Parallel
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.batches import StepInputs
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.validation import Validator
from lockgrad_cli.train.writer import DivergedError

_LONG_REPLAY_SECONDS = 3


def explained(
    error: DivergedError, trainer: Trainer, folder: RunFolder, observer: Observer, interrupt: Interrupt
) -> DivergedError:
    """The error with the op that is to blame, if rank 0 finds one."""

    def search() -> str | None:
        if time.monotonic() - trainer.last_saved > _LONG_REPLAY_SECONDS:
            observer.note("Replaying from the last checkpoint to find the cause. Ctrl-C skips that.")
        try:
            return _Replay(trainer, folder, interrupt).cause(error.step)
        except (InputError, MemoryError) as obstacle:
            observer.note(f"The cause of the failure cannot be looked for: {obstacle}")
            return None

    return DivergedError(error.what, error.value, error.step, trainer.group.run_on_leader(search))


class _Replay:
    """A copy of a run on one device, at its last checkpoint. Raises `InputError` if there is no room."""

    def __init__(self, failed: Trainer, folder: RunFolder, interrupt: Interrupt) -> None:
        config = dataclasses.replace(failed.config, parallel=Parallel())
        self._trainer = trainer = Trainer(config, failed.dataset)
        self._interrupt, self._chunk_steps = interrupt, failed.chunk_steps
        require_memory(3 * trainer.memory(), "the run with its replay")
        if checkpoint := folder.checkpoints.latest(lambda warning: None):
            trainer.state.load(checkpoint, folder, trainer.sharded)
        else:
            trainer.load_initial_weights()
        self._never_finite = trainer.sharded.not_finite(trainer.state.tensors()).keys()

    def cause(self, last: int) -> str | None:
        """The op to blame, in words. None if the weights just grew too large, or a signal ends the search."""
        trainer, state = self._trainer, self._trainer.state
        if self._go_to_bad_step(last):
            step, inputs = state.steps + 1, trainer.step_inputs(state.steps, state.schedule.rates(1))
            fault, when = find_non_finite(trainer.step.function, _first_step(inputs)), f"at step {step:,}"
        elif trainer.validator and not self._interrupt.signal_number:
            step, fault, when = None, _validation_fault(trainer.validator), "in validation"
        else:
            return None
        # The first loss comes before any update, so the learning rate has no part in it.
        if fault is None or (fault.overflows and not (step == 1 and fault.reaches_output)):
            return None
        return f"{when}, {_in_words(fault)}"

    def _go_to_bad_step(self, last: int) -> bool:
        """Stop just before the first step up to `last` that spoils anything. Returns False if none does.

        The search bisects, since a NaN in one row of a table may lie unread for many steps.
        """
        state = self._trainer.state
        while (done := state.steps) < last and not self._interrupt.signal_number:
            tensors = {tensor: tensor.numpy() for tensor in state.tensors().values()}
            schedule, middle = state.schedule.state(), (done + last + 1) // 2
            if self._stays_finite(middle):
                continue
            for tensor, values in tensors.items():
                tensor.assign(values)
            state.schedule.load_state(schedule)
            state.steps = done
            if middle == done + 1:
                return True
            last = middle
        return False

    def _stays_finite(self, end: int) -> bool:
        trainer, state = self._trainer, self._trainer.state
        # Validation changes the course of a run only through a scheduler that watches it.
        validates = trainer.validator and state.scheduler and state.scheduler.watches
        every = trainer.validate_every if validates else end
        while (done := state.steps) < end and not self._interrupt.signal_number:
            chunk = trainer.advance(min(self._chunk_steps, end - done, every - done % every))
            if not all(np.isfinite(losses).all() for losses in chunk.losses.values()):
                return False
            if validates and state.steps % every == 0:
                state.schedule.validated(trainer.validate())
        return trainer.sharded.not_finite(state.tensors()).keys() <= self._never_finite


def _validation_fault(validator: Validator) -> NonFiniteOp | None:
    for inputs in map(validator.loader.inputs, validator.loader.sampler.first_epoch(1)):
        if not all(np.isfinite(values).all() for values in validator.step.many(inputs).values()):
            return find_non_finite(validator.step.function, _first_step(inputs))
    return None


def _first_step(inputs: StepInputs) -> Mapping[str, Array]:
    return {
        name: np.asarray(each.array[each.order[0]] if isinstance(each, Indexed) else each[0])
        for name, each in inputs.items()
    }


def _in_words(fault: NonFiniteOp) -> str:
    place = fault.place
    what = f"`{place.op}`"
    if place.is_gradient:
        what = f"the gradient of {what}"
    elif fault.operands:
        what += f" of {' and '.join(map(formatting.round_number, fault.operands))}"
    text = f"{what} gave {'NaN' if math.isnan(fault.value) else 'an infinity'}"
    text += f" in `{place.scope}`" if place.scope else ""
    if place.line:
        source = linecache.getline(*place.line).strip()
        text += f" at {place.line[0]}, line {place.line[1]}" + (f" (`{source}`)" if source else "")
    if fault.overflows:
        return f"{text}. Its input is too large: scale the data or the first weights down"
    if not fault.operands:
        return f"{text}. It was given numbers that are not finite"
    lacking = "has no finite gradient" if place.is_gradient else "is not finite"
    return f"{text}. Keep its input away from where it {lacking}, with `clamp` or a small epsilon"
