"""Whether a network's output fits the job's loss and target."""

from collections.abc import Mapping

from lockgrad.core.context import Trace
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor, placeholder
from lockgrad.errors import BoundsError, ShapeError
from lockgrad.messages import listed
from lockgrad.specs import Field, Network
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.model.models import Predictor


def check_fit(model: Predictor, config: JobConfig, encoding: Encoding, fields: Mapping[str, Field]) -> None:
    """Trace one batch through the model and its loss."""
    loss = config.loss
    assert loss is not None
    if loss.needs_target and encoding.target is None:
        raise config.error(
            "data.target", f"is missing, and `{loss.type_name}` needs it; the fields are {listed(fields)}"
        )
    with Trace() as trace, keyed(0, 0):
        batch = {name: placeholder(trace, name, field.shape, field.dtype) for name, field in fields.items()}
        output = model(batch)
        if encoding.target is None or not loss.needs_target:
            return
        try:
            loss(output, batch[encoding.target])
            _check_classes(output, encoding)
        except ShapeError as error:
            raise config.error(_output_key(model), f"{error}{_advice(model, encoding)}") from None


def _check_classes(logits: Tensor, encoding: Encoding) -> None:
    if encoding.task is Task.CLASSES and encoding.classes and logits.shape[-1] < len(encoding.classes):
        width, count = logits.shape[-1], len(encoding.classes)
        raise ShapeError(
            f"the network has {width:,} outputs for {count:,} classes: "
            f"{BoundsError.of(encoding.target or '', count - 1, width)}"
        )


def _output_key(model: Predictor) -> str:
    if not isinstance(model.module, Network):
        return "network.factory"
    last = [node for node in model.module.nodes if node.depth == 0][-1]
    return ".".join(map(str, ("network", *last.path)))


def _advice(model: Predictor, encoding: Encoding) -> str:
    if not isinstance(model.module, Network):
        return ""
    return f"; a last `linear` with `out: auto` gives the {encoding.output_width} that the target needs"
