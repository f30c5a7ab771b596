"""Handing a schedule's calls to the GPU, and hearing of the bad ids that they find."""

from collections.abc import Iterable, Mapping

import numpy as np

from lockgrad.backends.cuda.blas import BlasCall
from lockgrad.backends.cuda.codegen import Source, source_of
from lockgrad.backends.cuda.gpu import Gpu
from lockgrad.backends.cuda.schedule import Call, Schedule
from lockgrad.compiler.kernel import Loop, Routine
from lockgrad.compiler.plan import Buffer, Launch
from lockgrad.core.dtypes import INT64
from lockgrad.core.ops.rows import Check


class Caller:
    def __init__(self, gpu: Gpu, schedule: Schedule, *also: Source, tf32: bool) -> None:
        self._gpu, self._tf32 = gpu, tf32
        self.functions = gpu.functions([*schedule.sources, *also])
        launches = [call for call in schedule.calls if isinstance(call, Launch)]
        self._sources = {launch: source_of(launch.kernel) for launch in launches}
        self._checks = [launch for launch in launches if launch.can_fail]
        # The number of the check that failed, counted from 1, and the bad id.
        self._fault = gpu.upload(np.zeros(2, INT64)) if self._checks else None
        if len(launches) < len(schedule.calls):
            gpu.start_blas()

    def send(self, calls: Iterable[Call], addresses: Mapping[Buffer, int]) -> None:
        """Returns before they have run."""
        for call in calls:
            if isinstance(call, BlasCall):
                right, left = (addresses[buffer] + offset for buffer, offset in (call.right, call.left))
                self._gpu.driver.multiply(call.shape, right, left, addresses[call.result], tf32=self._tf32)
            else:
                self._launch(call, addresses)

    def raise_any_fault(self) -> None:
        """No state has changed since a check failed, in that step or in those after it."""
        if self._fault is None:
            return
        number, value = self._fault.fetch().tolist()
        if number:
            self._gpu.driver.upload(self._fault.memory.address, np.zeros(2, INT64))
            kernel = self._checks[number - 1].kernel
            assert isinstance(kernel, Routine) and isinstance(kernel.op, Check)
            raise kernel.op.error(value)

    def _launch(self, launch: Launch, addresses: Mapping[Buffer, int]) -> None:
        kernel, source = launch.kernel, self._sources[launch]
        fault = self._fault.memory.address if self._fault else 0
        taken = max(each.argument for each in kernel.addresses()) + 1 if isinstance(kernel, Loop) else None
        arguments = [addresses[launch.guard] if launch.guard else 0, fault if launch.writes_state else 0]
        arguments += [addresses[buffer] for buffer in launch.arguments[:taken]]
        if launch.can_fail:
            arguments += [fault, self._checks.index(launch) + 1]
        self._gpu.driver.launch(self.functions[source.name], (source.blocks, 1), arguments)
