"""A suggested job, and its text as commented YAML."""

import dataclasses
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lockgrad.messages import counted, quoted
from lockgrad_cli.config import to_tree
from lockgrad_cli.config.dump import to_yaml
from lockgrad_cli.data import Dataset, LoadOptions, Source, Task
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.system import shell_word

# Fewer rows than this are better spent on training than on a score that would be mostly noise.
FEWEST_TO_VALIDATE = 20
WIDTH = 110
COMMENT_COLUMN = 36
MOST_COLUMNS_SHOWN = 40
FIRST_KEYS = ("type", "path", "images", "labels", "target")
LAST_KEYS = ("batch_size", "validation", "split")


class Commented(NamedTuple):
    """A value of the config, and the comment to write beside it."""

    value: Any
    comment: str


COSINE = Commented("cosine_annealing_decay", "eases the rate down to zero over the run")


class SplitAdvice(NamedTuple):
    """What validation judges the model on, and what it would under other values of `data.split`."""

    subject: str
    others: list[Commented]


@dataclass(frozen=True)
class UserChoices:
    """What the user has decided with `--set`, which the suggested job keeps."""

    data_keys: set[str]
    loss: str | None = None
    task: Task | None = None
    pretrained: ModelFiles | None = None

    def load(self, source: Source, holds_classes: bool = True) -> Dataset:
        task = self.task or (Task.CLASSES if holds_classes else Task.VALUES)
        return source.load(LoadOptions(task=task, pretrained=self.pretrained))

    def sized(self, source: Any, rows: int, batch_size: int | None = None) -> Any:
        """The source with a batch size and a validation share that suit this many rows."""
        share = None if rows < FEWEST_TO_VALIDATE else 0.2 if rows < 2000 else 0.1 if rows < 500_000 else 0.02
        chosen = {
            "batch_size": batch_size or (32 if rows < 5000 else 128 if rows < 200_000 else 512),
            "validation": share or 0.2 if "split" in self.data_keys else source.validation or share,
        }
        return self.filled(source, **chosen)

    def filled(self, source: Any, **keys: Any) -> Any:
        """The source with those of these keys that the user has not set."""
        return dataclasses.replace(source, **{key: keys[key] for key in keys.keys() - self.data_keys})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A job to write out."""

    title: str
    source: Source
    dataset: Dataset
    network: dict[str, Any]
    loss: str | None
    """The loss that the user named, if any."""
    optimizer: dict[str, Any]
    steps: int
    """About how many updates the job should make."""
    most_epochs: int
    scheduler: Commented = COSINE
    train: dict[str, Commented] = field(default_factory=dict)
    """The keys of `train` besides its length."""
    data_comments: dict[str, str] = field(default_factory=dict)
    split_advice: SplitAdvice | None = None

    @property
    def epochs(self) -> int:
        per_epoch = math.ceil(len(self.dataset.training) / self.source.batch_size)
        return min(math.ceil(self.steps / per_epoch), self.most_epochs)

    @property
    def loss_name(self) -> str:
        return self.loss or ("mse" if self.dataset.encoding.task is Task.VALUES else "cross_entropy")


def render(recipe: Recipe, destination: Path) -> str:
    """The config's text. What lies below its folder gets a relative path, so that they can move together."""
    comments = {"validation": "held out of training, to judge the model by"} | recipe.data_comments
    folder = destination.absolute().parent
    data = _data_keys(recipe.source, folder)
    judged = f"judges the model on {recipe.split_advice.subject}" if recipe.split_advice else ""
    key = next((key for key in ("split", "validation") if key in data), None)
    if judged and key:
        comments[key] = judged
    lines = [
        *_introduction(recipe),
        f"name: {_flow(Path(data.get('path') or data['images']).name.partition('.')[0] or 'job')}",
        "",
        "data:",
        *(_line(f"  {key}: {_flow(value)}", comments.get(key, "")) for key, value in data.items()),
        *([_line("", f"validation {judged}")] if judged and not key else []),
        *_other_splits(recipe, "split" in data),
        "",
        "network:",
        *_key_lines(_with_model_path(recipe.network, folder)),
        "",
        _line(f"loss: {recipe.loss_name}", _about_loss(recipe)),
        *_optimizer_lines(recipe.optimizer),
        _line(f"scheduler: {_flow(recipe.scheduler.value)}", recipe.scheduler.comment),
    ]
    if recipe.train:
        lines += ["", "train:", *_key_lines({"epochs": recipe.epochs, **recipe.train})]
    else:
        lines.append(f"train: {_flow({'epochs': recipe.epochs})}")
    return "\n".join(lines) + "\n"


def _optimizer_lines(optimizer: dict[str, Any]) -> list[str]:
    line = f"optimizer: {_flow(optimizer)}"
    return [line] if len(line) <= WIDTH else ["optimizer:", *_key_lines(optimizer)]


def _other_splits(recipe: Recipe, has_split: bool) -> Iterator[str]:
    for place, (split, subject) in enumerate(recipe.split_advice.others if recipe.split_advice else []):
        lead = "in place of the line above, this" if has_split else "or this, which" if place else "this"
        value = _flow(to_tree(split))
        if getattr(split, "time", None):
            yield _line(f"  # split: {value}", f"{lead} would judge it on {subject}")
        else:
            yield _line(f"  # split: {value}", f"would judge it on {subject}, but the inputs change with it:")
            option = _printable(shell_word(f"data.split={value}"))
            yield _line("", f"run `trainer init` again, with a new --out and --set {option}")


def _introduction(recipe: Recipe) -> Iterator[str]:
    dataset = recipe.dataset
    held_out = f", and {len(dataset.validation):,} to validate on" if dataset.validation else ""
    if dataset.encoding.folds == 1 and dataset.validation:
        held_out = f", but for the latest {len(dataset.validation):,}, which it validates on"
    elif dataset.encoding.folds:
        held_out = ", each validated by the member that does not train on it"
    yield from _comment(recipe.title)
    yield "#"
    yield f"# It has {counted(len(dataset.training), 'row')} to train on{held_out}:"
    summaries = dataset.encoding.describe()
    is_long = len(summaries) > MOST_COLUMNS_SHOWN
    shown = summaries[: MOST_COLUMNS_SHOWN - 1] + summaries[-1:] if is_long else summaries
    names = [quoted(summary.name).strip("`") for summary in shown]
    for name, summary in zip(names, shown, strict=True):
        yield f"#   {name:{max(map(len, names))}}  {summary.role:8}  {_printable(summary.detail)}"
    if is_long:
        yield f"#   and {len(summaries) - len(shown):,} more, which `trainer check` lists"
    if dataset.notes:
        yield "#"
    for note in dataset.notes[:MOST_COLUMNS_SHOWN]:
        yield from _comment(note)


def _about_loss(recipe: Recipe) -> str:
    if recipe.source.type_name not in ("table", "arrays"):
        return ""
    if recipe.dataset.encoding.task is Task.VALUES:
        return "the target is a number; for classes, use cross_entropy"
    return "the target holds classes; for a number, use mse"


def _data_keys(source: Source, folder: Path) -> dict[str, Any]:
    """The keys that are worth reading: all but those that keep their defaults."""
    defaults = {key.name: key.default for key in dataclasses.fields(source)} | {"shuffle": True}
    tree = {
        key: value
        for key, value in to_tree(source).items()
        if key in ("batch_size", "context", "features") or value not in (defaults.get(key), [])
    }
    middle = [key for key in tree if key not in (*FIRST_KEYS, *LAST_KEYS)]
    return _relative({key: tree[key] for key in (*FIRST_KEYS, *middle, *LAST_KEYS) if key in tree}, folder)


def _relative(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    for key, value in keys.items():
        if isinstance(value, dict):
            _relative(value, folder)
        elif key in ("path", "images", "labels") and Path(value).is_relative_to(folder):
            keys[key] = Path(value).relative_to(folder).as_posix()
    return keys


def _with_model_path(network: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The network with a model's folder as text. `./` keeps a relative path from being read as a name."""
    if not isinstance(model := network.get("model"), Path):
        return network
    path = f"./{model.relative_to(folder).as_posix()}" if model.is_relative_to(folder) else model.as_posix()
    return network | {"model": path}


def _key_lines(section: dict[str, Any]) -> Iterator[str]:
    for key, entry in section.items():
        if key == "layers":
            yield _line("  layers:", "each reads the one before it; input sizes are inferred")
            yield from _layer_lines(entry, "    ")
        else:
            value, comment = entry if isinstance(entry, Commented) else (entry, "")
            yield _line(f"  {key}: {_flow(value)}", comment)


def _layer_lines(layers: list[Any], indent: str) -> Iterator[str]:
    for entry in layers:
        layer, comment = entry if isinstance(entry, Commented) else (entry, "")
        if isinstance(layer, dict) and "layers" in layer:
            for place, (key, value) in enumerate(layer.items()):
                yield f"{indent}{' ' if place else '-'} {key}:{'' if key == 'layers' else f' {_flow(value)}'}"
            yield from _layer_lines(layer["layers"], indent + "    ")
        else:
            yield _line(f"{indent}- {_flow(layer)}", comment)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return to_yaml([value]).strip()[1:-1]


def _line(text: str, comment: str) -> str:
    return f"{text:{COMMENT_COLUMN - 2}}  # {comment}" if comment else text


def _comment(text: str) -> list[str]:
    return textwrap.wrap(_printable(text), WIDTH, initial_indent="# ", subsequent_indent="#   ")


def _printable(text: str) -> str:
    """The text without control characters, so that a line break in a name cannot end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)
