"""`trainer check`."""

from collections.abc import Sequence
from pathlib import Path

import click

from lockgrad.messages import counted
from lockgrad_cli.check.inspection import LayerSummary, emit, job_warnings, summarize_networks
from lockgrad_cli.commands.options import UserPath, force_option, job_argument, json_option, set_option
from lockgrad_cli.config import load_config
from lockgrad_cli.data import Dataset
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import Part, Styled, print_json, print_line, print_notes, print_warning
from lockgrad_cli.distributed.devices import missing_gpu
from lockgrad_cli.memory import size_in_words
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.trainer import Trainer

EXAMPLES = """\b
Examples:
  trainer check config.yaml
  trainer check config.yaml --set network.layers.1.out=512
  trainer check config.yaml --emit build/step
"""


@click.command("check", epilog=EXAMPLES)
@job_argument
@set_option
@click.option(
    "--emit",
    "emit_folder",
    type=UserPath(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the train step's graph and its generated code there.",
)
@force_option
@json_option
def check_command(
    job: Path, overrides: tuple[str, ...], emit_folder: Path | None, force: bool, as_json: bool
) -> None:
    """Validate JOB's config, data and shapes, and print its network. Nothing is trained."""
    config = load_config(job, overrides)
    dataset = load_data(config)
    trainer = Trainer(config, dataset)
    trainer.check()
    notes = [*dataset.notes, *trainer.check_initial_weights()]
    warnings = list(job_warnings(trainer))
    if cause := missing_gpu(config):  # The job may yet be run elsewhere.
        warnings.append(f"This machine cannot run it on `{config.device}`: {cause}.")
    written = emit(trainer, emit_folder, force=force) if emit_folder else []
    if as_json:
        print_json(_as_tree(trainer, dataset) | {"notes": notes, "warnings": warnings})
        return
    _print_data(dataset)
    for title, layers in summarize_networks(trainer.objective).items():
        _print_layers(title, layers)
    print_notes(*notes)
    for warning in warnings:
        print_warning(warning)
    for path in written:
        print_line(f"Wrote {path}")
    plan = f"{counted(trainer.total_steps, 'step')} ({trainer.steps_per_epoch:,} to an epoch)"
    memory = f"about {size_in_words(trainer.memory())} of tensors"
    print_line(Styled("✓ ", "bold green"), f"{config.name} is ready to run: {plan}, with {memory}.")


def _print_data(dataset: Dataset) -> None:
    unit = "batches" if dataset.encoding.prebatched else "rows"
    sizes = f"{len(dataset.training):,} training {unit}"
    if dataset.encoding.folds > 1:
        sizes += f", validated in {dataset.encoding.folds} folds"
    elif dataset.encoding.folds and dataset.validation is not None:
        sizes += f", less the latest {len(dataset.validation):,} for validation"
    elif dataset.validation is not None:
        sizes += f", {len(dataset.validation):,} for validation"
    print_table(
        [Column("name"), Column("role"), Column("holds")], dataset.encoding.describe(), title=f"Data: {sizes}"
    )
    print_line()


def _print_layers(title: str, layers: Sequence[LayerSummary]) -> None:
    columns = [
        Column("layer"),
        Column("type"),
        Column("output"),
        Column("weights", optional=True),
        Column("parameters", numeric=True),
    ]
    rows: list[list[Part]] = []
    for layer in layers:
        indent = "  " * layer.depth
        if layer.branch:
            rows.append([Styled(f"{indent[1:]}{layer.branch}:", "dim"), "", "", "", ""])
        shape = "" if layer.shape is None else str(list(layer.shape))
        weights = " + ".join("×".join(map(str, each.shape)) or "1" for each in layer.parameters.values())
        count = _parameters(layer.count, layer.frozen)
        rows.append([indent + layer.name, layer.type + layer.reads, shape, weights, count])
    total = _parameters(sum(layer.count for layer in layers), sum(layer.frozen for layer in layers))
    print_table(columns, rows, title=title.capitalize(), footer=["total", "", "", "", total or "0"])
    print_line()


def _parameters(total: int, frozen: int) -> str:
    if not frozen:
        return f"{total:,}" if total else ""
    return f"(frozen) {total:,}" if frozen == total else f"({frozen:,} frozen) {total:,}"


def _as_tree(trainer: Trainer, dataset: Dataset) -> dict[str, object]:
    layers = [
        (title, layer) for title, part in summarize_networks(trainer.objective).items() for layer in part
    ]
    return {
        "name": trainer.config.name,
        "training_rows": len(dataset.training),
        "validation_rows": 0 if dataset.validation is None else len(dataset.validation),
        "fields": [field._asdict() for field in dataset.encoding.describe()],
        "layers": [
            {
                "network": title,
                "name": layer.name,
                "type": layer.type,
                "shape": layer.shape,
                "parameters": layer.count,
            }
            for title, layer in layers
        ],
        "parameters": sum(layer.count for _, layer in layers),
        "frozen_parameters": sum(layer.frozen for _, layer in layers),
        "steps": trainer.total_steps,
        "steps_per_epoch": trainer.steps_per_epoch,
        "memory_bytes": trainer.memory(),
    }
