"""A job's layers, the warnings that it deserves, and the code of its step."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lockgrad.messages import listed
from lockgrad.nn import Attention, Conv1d, Module, Parameter
from lockgrad.nn.recurrent import Recurrent
from lockgrad.optim.schedulers import CosineAnnealingDecay
from lockgrad.optim.schedulers.base import RunInfo
from lockgrad.specs import BuiltLayer, Layer
from lockgrad.specs.attention import Attention as AttentionLayer
from lockgrad.specs.blocks import Concat, Join, Reuse, Switch
from lockgrad.specs.layers import Sigmoid, Softmax
from lockgrad.specs.network import KeyPath
from lockgrad_cli.config import idle_warnings, scheduled_rate
from lockgrad_cli.data import TextEncoding
from lockgrad_cli.model.build import Model
from lockgrad_cli.runs.outputs import OutputKind, check_output, write_output
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.trainer import Trainer

_EMITTED = OutputKind("a file that --emit wrote", rb'%0: \w+\[|\d+ (kernels|launches), |target triple = "')


@dataclass(frozen=True, kw_only=True)
class LayerSummary:
    """One row of the table of a network's layers."""

    name: str
    type: str
    depth: int
    """How many layers enclose it."""
    parameters: dict[str, Parameter]
    shape: tuple[int, ...] | None = None
    """The shape of its output for one batch. A Python model's modules have none."""
    reads: str = ""
    """Words to follow its type, where it reads more than the layer before it."""
    branch: str = ""
    """For the first layer of a switch's branch: when that runs."""

    @property
    def count(self) -> int:
        return sum(parameter.size for parameter in self.parameters.values())

    @property
    def frozen(self) -> int:
        return sum(parameter.size for parameter in self.parameters.values() if not parameter.requires_grad)


def summarize_networks(objective: Objective) -> dict[str, list[LayerSummary]]:
    """The layers of each of the model's networks."""
    parts = objective.networks
    return {
        title: list(_layers(part) if part.layers else _modules(part.module)) for title, part in parts.items()
    }


def _layers(network: Model) -> Iterator[LayerSummary]:
    branches = {path: label for built in network.layers for path, label in _branches(built)}
    for built in network.layers:
        yield LayerSummary(
            name=built.name,
            type=built.layer.type_name,
            depth=built.depth,
            parameters=built.module.named_parameters() if built.module else {},
            shape=built.shape,
            reads=_reads(built.layer),
            branch=branches.get(built.path, ""),
        )


def _branches(built: BuiltLayer) -> Iterator[tuple[KeyPath, str]]:
    """The path of the first layer in each branch of a switch, and when it runs."""
    if isinstance(built.layer, Switch):
        for index, case in enumerate(built.layer.cases):
            yield (*built.path, "cases", index, "layers", 0), f"when {case.when}"
        yield (*built.path, "default", 0), "default"


def _reads(layer: Layer) -> str:
    other = f" with {layer.with_}" if isinstance(layer, Join | AttentionLayer) and layer.with_ else ""
    again = f" {layer.layer}" if isinstance(layer, Reuse) else ""
    return again + (f" of {layer.input}" if layer.input else "") + other


def _modules(root: Module) -> Iterator[LayerSummary]:
    """A Python model's modules. Each parameter is listed under the innermost one that holds it."""
    modules = {"": root, **root.named_modules()}
    owned: dict[str, dict[str, Parameter]] = {name: {} for name in modules}
    for name, parameter in root.named_parameters().items():
        owner = max((each for each in modules if name.startswith(f"{each}.")), key=len, default="")
        owned[owner][name.removeprefix(f"{owner}.")] = parameter
    for name, module in modules.items():
        depth = sum(name.startswith(f"{each}.") for each in modules) + bool(name)
        yield LayerSummary(
            name=name or "model", type=type(module).__name__, depth=depth, parameters=owned[name]
        )


def job_warnings(trainer: Trainer) -> Iterator[str]:
    """Warnings of what a job may do but seldom means. Every command that takes a new job shows them."""
    config, model, encoding = trainer.config, trainer.model, trainer.dataset.encoding
    yield from idle_warnings(config)
    yield from _rising_cosine(trainer)
    yield from _idle_groups(trainer)
    if (decay := config.train.ema) and (span := round(1 / (1 - decay))) > trainer.total_steps / 2:
        yield (
            f"`train.ema` averages over about {span:,} steps, and the run has {trainer.total_steps:,}, "
            "so early weights count almost as much as late ones. Lower it."
        )
    network = trainer.objective.logits_from
    if network and network.layers and isinstance((last := network.layers[-1]).layer, Softmax | Sigmoid):
        yield f"The loss takes logits and does what `{last.name}` does itself; remove that layer."
    if isinstance(encoding, TextEncoding):
        yield from _peeking_layers(model)
    for built in model.layers:
        if isinstance(built.layer, Concat) and built.layer.axis is None and built.channels_first:
            yield f"`{built.name}` joins side by side, as `axis: -1` does; to join channels, add `axis: 1`."
    if not model.trainable():
        yield "The network has no parameters, so training changes nothing."
    if not trainer.objective.noise and encoding.target in model.fields:
        yield f"The network reads the target `{encoding.target}`, so it cannot predict without it."
    if not encoding.pretrained:
        yield from _unread_columns(config.data, model)


def _unread_columns(source: object, model: Model) -> Iterator[str]:
    for key, role, then in (("ids", "id", ""), ("text", "text", " and `pool`")):
        for name in getattr(source, key, None) or ():
            if name not in model.fields:
                layer = f"add `{{type: embedding, input: {name}, dim: 16}}`{then}"
                advice = (
                    f"{layer if model.layers else 'name it in `forward`'}, or take it out of `data.{key}`"
                )
                problem = f"The network does not read the {role} column `{name}`, and learns nothing from it"
                yield f"{problem}; {advice}."


def _idle_groups(trainer: Trainer) -> Iterator[str]:
    optimizers = trainer.state.optimizers.values()
    for group in dict.fromkeys(group for each in optimizers for group in each.groups):
        trained = {name for each in optimizers if group in each.groups for name in each.trained}
        if trained.isdisjoint(trainer.model.select(group.parameters, "parameters")):
            yield f"The group of {listed(group.parameters)} has no effect: its optimizer trains none of them."


def _rising_cosine(trainer: Trainer) -> Iterator[str]:
    scheduler = trainer.config.scheduler
    if isinstance(scheduler, CosineAnnealingDecay) and scheduler.T_max:
        run = RunInfo(scheduled_rate(trainer.config), trainer.total_steps, trainer.steps_per_epoch)
        length = scheduler.advances_left(run) or 0
        if scheduler.T_max < length - 1:
            yield (
                f"`scheduler.T_max` is {scheduler.T_max:,} in a run of {length:,} {scheduler.interval}s, "
                "so the rate rises again. To make it fall over the whole run, remove that key."
            )


def _peeking_layers(model: Model) -> Iterator[str]:
    key = "causal: true" if model.layers else "causal=True"
    for name, module in model.module.named_modules().items():
        if isinstance(module, Attention) and not module.causal:
            yield f"Without `{key}`, `{name}` sees the characters that it is to predict."
            return
        if isinstance(module, Conv1d) and module.padding != "causal" and module.weight.shape[2] > 1:
            yield f"Unless its padding is `causal`, `{name}` sees the characters that it is to predict."
            return
        if isinstance(module, Recurrent) and module.bidirectional:
            yield f"`{name}` is bidirectional, so it sees the characters that it is to predict."
            return


def emit(trainer: Trainer, folder: Path, *, force: bool = False) -> list[Path]:
    """Write the graph and the code of the step for a full batch: all of the files, or none."""
    sources = {
        folder / name: text for name, text in trainer.step.sources(**trainer.example_inputs()[0]).items()
    }
    for path in sources:
        check_output(path, _EMITTED, force=force)
    for path, text in sources.items():
        write_output(path, _EMITTED, [text.encode()])
    return list(sources)
