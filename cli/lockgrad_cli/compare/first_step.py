"""The check with which a run on a GPU begins: one step there, against the same step on the CPU."""

import dataclasses
import gc

from lockgrad_cli.compare.findings import Difference
from lockgrad_cli.compare.lockstep import Lockstep
from lockgrad_cli.compare.reference import Reference
from lockgrad_cli.compare.sides import LocalSide
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.process_group import ProcessGroup
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.memory import require_memory
from lockgrad_cli.train.trainer import Trainer

_KEY = "cuda.check_first_step"


def check_first_step(config: JobConfig, dataset: Dataset, group: ProcessGroup) -> None:
    """Raise a `TrainerError` if the GPU's step and the CPU's differ by more than rounding."""
    difference = group.broadcast(_first_difference(config, dataset, group))
    gc.collect()  # The run needs the GPU's memory.
    if difference:
        on_cpu, on_gpu = difference.values
        raise TrainerError(
            f"the GPU's first step is not the CPU's: `{difference.tensor}` is {on_gpu:.9g} there, and "
            f"{on_cpu:.9g} on the CPU. `trainer compare device=cpu device=cuda JOB` shows where it starts. "
            f"Use `device: cpu`, or to train all the same, set `{_KEY}: false`"
        )


def _first_difference(config: JobConfig, dataset: Dataset, group: ProcessGroup) -> Difference | None:
    # TF32 is meant to differ from the CPU. All but cuBLAS's own arithmetic is the same without it.
    exact = dataclasses.replace(config.cuda, tf32=False)
    # Fresh weights try the same kernels, and a run that is resumed may have lost those that it began with.
    fresh = dataclasses.replace(config.network, init_from=None, reinitialize=())
    on_gpu = dataclasses.replace(config, cuda=exact, network=fresh)
    on_cpu = dataclasses.replace(on_gpu, device="cpu", mode="graph")
    reference = Reference(on_cpu, dataset)
    what, advice = "checking the GPU's first step on the CPU", f"set `{_KEY}: false`"
    require_memory(reference.comparison_bytes, what, advice, group.local_size)
    sides = [LocalSide(Trainer(each, dataset, group), instrumented=False) for each in (on_cpu, on_gpu)]
    lockstep = Lockstep(sides, reference)
    difference = lockstep.check_start() or lockstep.step()
    if not difference and lockstep.history[0].rates[0] == 0 and reference.trainer.total_steps > 1:
        return lockstep.step()  # A warm-up's first step moves no weight, and so shows no gradient.
    return difference
