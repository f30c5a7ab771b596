"""What `trainer check` finds out about a job without training it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lockgrad.network.activations import Sigmoid, Softmax
from lockgrad.network.sequences import Attention
from lockgrad.nn import Module, Parameter
from lockgrad_cli.data import Dataset, Task, TextEncoding
from lockgrad_cli.job.inference.writing import write_result
from lockgrad_cli.job.model import Gan, Model, Predictor
from lockgrad_cli.job.training import Training


@dataclass(frozen=True)
class LayerSummary:
    name: str
    type: str
    depth: int
    """How many layers enclose it."""
    branch: str
    """For the first layer of a switch's branch: when that runs."""
    shape: tuple[int, ...] | None
    """Of its output for one batch. A Python model's inner modules have none."""
    parameters: dict[str, tuple[int, ...]]
    count: int
    frozen: int


def summarize_networks(model: Model) -> dict[str, list[LayerSummary]]:
    """The layers of each of the model's networks."""
    parts = (
        {"generator": model.generator, "discriminator": model.discriminator}
        if isinstance(model, Gan)
        else {"network": model}
    )
    return {
        title: list(_layers(part) if part.nodes else _modules(part.module)) for title, part in parts.items()
    }


def _layers(network: Predictor) -> Iterator[LayerSummary]:
    by_path = {node.path: node.layer for node in network.nodes}
    for node in network.nodes:
        branch = ""
        match node.path:
            case (*outer, "cases", int(case), "layers", 0):
                branch = f"when {by_path[tuple(outer)].cases[case].when}"  # type: ignore[attr-defined]
            case (*_, "default", 0):
                branch = "default"
        parameters = node.module.named_parameters() if node.module else {}
        yield LayerSummary(
            node.name, node.layer.type_name, node.depth, branch, node.shape, *_counts(parameters)
        )


def _modules(root: Module) -> Iterator[LayerSummary]:
    """Each parameter is listed under the innermost module that holds it."""
    modules = {"": root, **root.named_modules()}
    owned: dict[str, dict[str, Parameter]] = {name: {} for name in modules}
    for name, parameter in root.named_parameters().items():
        owner = max((each for each in modules if name.startswith(f"{each}.")), key=len, default="")
        owned[owner][name.removeprefix(f"{owner}.")] = parameter
    for name, module in modules.items():
        depth = sum(name.startswith(f"{each}.") for each in modules) + bool(name)
        yield LayerSummary(name or "model", type(module).__name__, depth, "", None, *_counts(owned[name]))


def _counts(parameters: dict[str, Parameter]) -> tuple[dict[str, tuple[int, ...]], int, int]:
    return (
        {name: parameter.shape for name, parameter in parameters.items()},
        sum(parameter.size for parameter in parameters.values()),
        sum(parameter.size for parameter in parameters.values() if not parameter.requires_grad),
    )


def doubts(model: Model, dataset: Dataset) -> Iterator[str]:
    """What is allowed, but is seldom meant."""
    judge, encoding = model.discriminator if isinstance(model, Gan) else model, dataset.encoding
    takes_logits = isinstance(model, Gan) or encoding.task is not Task.VALUES
    if judge.nodes and takes_logits and isinstance(judge.nodes[-1].layer, Softmax | Sigmoid):
        yield f"The loss takes logits and does what `{judge.nodes[-1].name}` does itself; remove that layer."
    peeking = [
        node.name for node in model.nodes if isinstance(node.layer, Attention) and not node.layer.causal
    ]
    if peeking and isinstance(encoding, TextEncoding):
        yield f"Without `causal: true`, `{peeking[0]}` sees the characters that it is to predict."
    if isinstance(model, Predictor) and encoding.target in model.fields:
        yield f"The network reads the target `{encoding.target}`, so it cannot predict without it."


def emit(training: Training, folder: Path) -> list[Path]:
    """Write the graph and the code of the step for a full batch."""
    sources = training.step.sources(**training.examples()[0])
    for name, text in sources.items():
        write_result(folder / name, [text.encode()])
    return [folder / name for name in sources]
