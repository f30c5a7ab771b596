"""Why a run's numbers are no longer finite. It is found out after the failure, so a sound run pays nothing.

A run is deterministic. A copy of it goes again from the last checkpoint to the step that first spoils a loss
or a tensor, and takes that step op by op.
"""

import dataclasses
import linecache
import math
from collections.abc import Mapping

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.runtime.non_finite import NonFiniteOp, find_non_finite
from lockgrad.step import Indexed
from lockgrad_cli.config import Parallel
from lockgrad_cli.memory import require_memory
from lockgrad_cli.model import load_initial_weights
from lockgrad_cli.runs import formatting
from lockgrad_cli.train.batches import Series
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.validation import Validator, validation_period
from lockgrad_cli.train.writer import DivergedError, RunWriter


def cause_of(error: DivergedError, record: RunWriter, interrupt: Interrupt, chunk_steps: int) -> str | None:
    """The op to blame, in words. None if the weights simply grew too large, or the search was interrupted.

    Raises `InputError` if this process has no room for the copy.
    """
    replay = _Replay(record, interrupt, chunk_steps)
    trainer = replay.training
    if replay.go_to_bad_step(error.step):
        step = trainer.steps_done + 1
        inputs = trainer.step_inputs(trainer.steps_done, trainer.schedule.rates(1))
        fault, when = find_non_finite(trainer.step.function, _first_step(inputs)), f"at step {step:,}"
    elif trainer.validation and not interrupt.signal_number:
        step, fault, when = None, _validation_fault(trainer.validation), "in validation"
    else:
        return None
    # The first loss comes before any update, so the learning rate has no part in it.
    if fault is None or (fault.overflows and not (step == 1 and fault.reaches_output)):
        return None
    return f"{when}, {_in_words(fault)}"


class _Replay:
    """A copy of a run on one device, at the run's last checkpoint."""

    def __init__(self, record: RunWriter, interrupt: Interrupt, chunk_steps: int) -> None:
        config = dataclasses.replace(record.training.config, parallel=Parallel())
        self.training = trainer = Trainer(config, record.training.dataset)
        self._interrupt, self._chunk_steps = interrupt, chunk_steps
        require_memory(3 * trainer.memory(), "the run with its replay")
        if checkpoint := record.folder.checkpoints.latest(lambda warning: None):
            RunWriter(trainer, record.folder).restore(checkpoint)
        else:
            load_initial_weights(trainer.model, config, trainer.sharded)
        self._never_finite = trainer.sharded.not_finite(trainer.state()).keys()

    def go_to_bad_step(self, last: int) -> bool:
        """Stops just before the first step up to `last` that spoils anything. False if none does.

        It bisects: a NaN in one row of a table may lie unread for many steps.
        """
        trainer = self.training
        while (done := trainer.steps_done) < last and not self._interrupt.signal_number:
            tensors = {tensor: tensor.numpy() for tensor in trainer.state().values()}
            schedule, middle = trainer.schedule.state(), (done + last + 1) // 2
            if self._stays_finite(middle):
                continue
            for tensor, values in tensors.items():
                tensor.assign(values)
            trainer.schedule.load_state(schedule)
            trainer.steps_done = done
            if middle == done + 1:
                return True
            last = middle
        return False

    def _stays_finite(self, end: int) -> bool:
        trainer = self.training
        # Validation changes the course of a run only through a scheduler that watches it.
        validates = trainer.validation and trainer.config.scheduler and trainer.config.scheduler.watches
        every = validation_period(trainer.config, trainer.steps_per_epoch) if validates else end
        while (done := trainer.steps_done) < end and not self._interrupt.signal_number:
            chunk = trainer.advance(min(self._chunk_steps, end - done, every - done % every))
            if not all(np.isfinite(losses).all() for losses in chunk.losses.values()):
                return False
            if validates and trainer.steps_done % every == 0:
                trainer.schedule.validated(trainer.validate())
        return trainer.sharded.not_finite(trainer.state()).keys() <= self._never_finite


def _validation_fault(validation: Validator) -> NonFiniteOp | None:
    for done in range(validation.order.steps_per_epoch):
        inputs = validation.feed.series(validation.order.following(done, 1))
        if not all(np.isfinite(values).all() for values in validation.step.many(inputs).values()):
            return find_non_finite(validation.step.function, _first_step(inputs))
    return None


def _first_step(series: Series) -> Mapping[str, Array]:
    return {
        name: np.asarray(each.array[each.order[0]] if isinstance(each, Indexed) else each[0])
        for name, each in series.items()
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
