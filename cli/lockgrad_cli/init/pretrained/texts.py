"""The recipe that fine-tunes an encoder on a table's texts."""

import dataclasses
import math

import numpy as np

from lockgrad.messages import listed, quoted
from lockgrad_cli.data import Dataset, Source, Table, TableEncoding
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.table.token_fitting import encoder_of
from lockgrad_cli.data.table.tokens import MASK
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.pretrained import sections
from lockgrad_cli.init.recipe import Recipe, UserChoices
from lockgrad_cli.init.table import decide

# With more parameters than this, the optimizer's state and the gradients alone would take over a gigabyte.
MOST_TUNED_WHOLE = 100_000_000
LORA_RATE = 5e-4
# The rate for a model as wide as MiniLM. It falls with the width, to the 5e-5 that is usual for BERT.
RATE, WIDTH = 1e-4, 384
LENGTHS = (128, 256, 512)
SHARE_KEPT_WHOLE = 0.75
USUAL_EPOCHS, MOST_EPOCHS = 3, 10
FEWEST_STEPS, MOST_STEPS = 150, 2000


def recipe(source: Source, choices: UserChoices, files: ModelFiles) -> Recipe:
    if not isinstance(source, Table):
        raise InputError(f"{files.name} classifies or scores texts; give --data a table, and --target")
    # The roles of the other columns matter only to the split, since the model reads none of them.
    decided, task, advice = decide(source, choices)
    numbered = [name for name in decided.categorical if name in source.targets]
    source = dataclasses.replace(
        source,
        blanks=decided.blanks,
        split=decided.split,
        categorical=[*dict.fromkeys(source.categorical + numbered)],
    )
    choices = dataclasses.replace(choices, task=task)
    source = _sized(source, choices)
    dataset = choices.load(source)
    per_epoch = math.ceil(len(dataset.training) / source.batch_size)
    steps = min(max(USUAL_EPOCHS * per_epoch, FEWEST_STEPS), MOST_STEPS)
    is_large = sections.parameter_count(files) > MOST_TUNED_WHOLE
    rate = LORA_RATE if is_large else RATE * min(WIDTH / encoder_of(files).design.width, 1)
    return Recipe(
        title=f"Predict {listed(source.targets)} from the text in {quoted(source.path.name)}.",
        source=source,
        dataset=dataset,
        network=sections.pretrained_network(files, adapts=is_large),
        loss=choices.loss,
        optimizer=sections.optimizer(float(f"{rate:.1g}")),
        scheduler=sections.SCHEDULER,
        steps=steps,
        most_epochs=MOST_EPOCHS,
        data_comments={
            "text": "all that the model reads: one text, or a pair",
            "max_tokens": "longer texts lose their ends; more takes longer",
        },
        split_advice=advice,
    )


def _sized(source: Table, choices: UserChoices) -> Table:
    """The source with its texts named, and with a length, a batch size and a validation share for them."""
    whole = choices.load(dataclasses.replace(source, validation=None))
    assert isinstance(whole.encoding, TableEncoding) and whole.encoding.tokens
    tokens = whole.encoding.tokens
    source = dataclasses.replace(source, text=tokens.names)
    source = choices.filled(source, max_tokens=min(_length(whole), tokens.most))
    sized: Table = choices.sized(source, len(whole.training), source.pretrained_batch_size)
    return sized


def _length(dataset: Dataset) -> int:
    """The least of the usual lengths that keeps most texts whole."""
    needed = np.quantile(dataset.training.fields[MASK].sum(axis=1), SHARE_KEPT_WHOLE)
    return next((length for length in LENGTHS if length >= needed), LENGTHS[-1])
