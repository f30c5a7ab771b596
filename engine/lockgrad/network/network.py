"""The module that runs a list of layers."""

from collections.abc import Mapping, Sequence

from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Trace
from lockgrad.network.errors import KeyPath, LayerError
from lockgrad.network.layer import Layer
from lockgrad.network.names import Names
from lockgrad.network.wiring import Block, Field, Source, Wiring
from lockgrad.nn import Module

MAX_LAYERS = 2000


class Network(Module):
    """Layers built for the given fields. Building allocates nothing, and raises `LayerError` on a misfit.

    The first layer reads the field `start`, unless it has an `input`. `target_width` is what `out: auto`
    stands for, and `path` begins the key path of every error.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        fields: Mapping[str, Field],
        *,
        start: str = "x",
        target_width: int | None = None,
        names: Names | None = None,
        path: KeyPath = ("layers",),
    ) -> None:
        _check_size(layers, path)
        wiring = Wiring(names or Names(), target_width)
        with Trace() as trace, keyed(0, 0):
            sources = {
                name: Source(name, trace.placeholder(name, field.shape, field.dtype), field.vocab, True)
                for name, field in fields.items()
            }
            block = Block(wiring, sources, path)
            first = layers[0].input
            source = block.find(first or start, (*path, 0, "input") if first else (*path, 0))
            self._run, output = block.build(layers, source)
        self._start = source.name
        self.nodes = tuple(wiring.nodes)
        self.fields = tuple(wiring.fields_read)
        self.output_shape = output.tensor.shape

    def forward(self, /, **fields: Tensor) -> Tensor:
        return self._run(fields[self._start], fields)

    def members(self) -> dict[str, Module]:
        return {node.name: node.module for node in self.nodes if node.module is not None}


def _check_size(layers: Sequence[Layer], path: KeyPath) -> None:
    size = sum(layer.size() for layer in layers)
    if size == 0:
        raise LayerError(path, "needs at least one layer")
    if size > MAX_LAYERS:
        raise LayerError(path, f"holds {size:,} layers with all its copies; the limit is {MAX_LAYERS:,}")
