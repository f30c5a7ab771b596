"""`WeightAverage`: an exponential moving average of a module's weights."""

import contextlib
from collections.abc import Iterator

from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import FLOAT64
from lockgrad.nn import BatchNorm, Module


class WeightAverage:
    """The average of a module's trained parameters, and of the batch norm statistics that go with them.

    It is a weighted mean of the weights after each step so far, so the first weights have no share in it.
    """

    def __init__(self, module: Module, decay: float) -> None:
        self._decay = decay
        norms = [each for each in module.named_modules().values() if isinstance(each, BatchNorm)]
        statistics = {x for norm in norms if not norm.frozen for x in norm.named_buffers().values()}
        tensors = module.named_tensors().items()
        self._sources = {name: each for name, each in tensors if each.requires_grad or each in statistics}
        self._averages = {name: Tensor(Deferred.filled(each.spec, 0)) for name, each in self._sources.items()}

    def named_tensors(self) -> dict[str, Tensor]:
        """The averages, under the names of the module's tensors."""
        return self._averages

    def slots(self) -> dict[Tensor, Tensor]:
        """The tensor that each average follows, and is split like on several devices."""
        return {self._averages[name]: source for name, source in self._sources.items()}

    def update(self, step: Tensor) -> None:
        """Take in the weights after this step, counted from 1."""
        with no_grad(), changed(context, scope="ema", role="optimizer"):
            share = (1 - self._decay) / (1 - self._decay ** step.astype(FLOAT64))
            for average, source in self.slots().items():
                with changed(context, placement="host" if source.on_host else "device"):
                    average.on_host = source.on_host
                    average.assign(average + share * (source - average))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give the module the averages within a `with` block. A traced step just reads them, with no copy."""
        own = {source: source.detach() for source in self._sources.values()}
        try:
            for average, source in self.slots().items():
                source.assign(average)
            yield
        finally:
            for source, value in own.items():
                source.assign(value)
