"""A job for a table: which columns hold ids, whether the target holds classes, and a network to match."""

import dataclasses
import re

from lockgrad.core.wording import listed, quoted
from lockgrad_cli.data import Table, TableEncoding
from lockgrad_cli.data.labels import are_numbers
from lockgrad_cli.data.table.formats import open_table
from lockgrad_cli.data.table.parsed import Parsed, parse
from lockgrad_cli.data.table.survey import Survey
from lockgrad_cli.job.suggest import networks
from lockgrad_cli.job.suggest.recipe import Recipe, Wishes

ENTITY_NAME = re.compile(r"user|item|movie|product|customer|store|zip|(zip|post|postal).?code", re.IGNORECASE)
CLASS_NAME = re.compile(r"class|label|categor|type|kind|species|digit|group", re.IGNORECASE)
AMOUNT_NAME = re.compile(r"rating|score|stars|price|amount|quantity|(\b|_)(count|age)(\b|_)", re.IGNORECASE)
MISSING_SIGNS = {"?", "-", "--", ".", "..", "–", "—"}
FEW_VALUES = 30
OUTLIER_DEVIATIONS = 8
MOST_NUMBERED_CLASSES = 200
DATA_COMMENTS = {
    "ids": "numbered for the embeddings below",
    "categorical": "one-hot, though they hold numbers",
    "blanks": "these mean a missing value",
    "exclude": "left out",
}


def for_table(source: Table, wishes: Wishes) -> Recipe:
    table = open_table(source.path, source, source.named_columns)
    if source.target is None:
        raise table.refusal(f"say which column to predict with --target; it has {listed(table.names, 30)}")
    target = table.names[table.place(source.target)]
    with parse(table, source, table.names if source.features is None else [target]) as parsed:
        if source.blanks is None and (blanks := _missing_signs(parsed)):
            source = dataclasses.replace(source, blanks=blanks)
            parsed.set_blanks(blanks)
        rows, values = parsed.count, _distinct_values(parsed, target)
        if not wishes.data_keys & {"features", "categorical", "ids"}:
            counts = {name: len(values[name]) for name in values if name != target}
            source = _with_roles(source, parsed, rows, counts)
        holds_classes = _holds_classes(parsed.survey(target), values.get(target), rows)
    source = wishes.sized(source, rows, 256 if source.ids and rows >= 20_000 else None)
    dataset = wishes.load(source, holds_classes)
    encoding = dataset.encoding
    assert isinstance(encoding, TableEncoding)
    vocabularies = {name: field.vocabulary for name, field in encoding.fields.items() if field.vocabulary}
    layers = networks.inputs(vocabularies, ["x"] if encoding.features else [])
    x = dataset.training.fields.get("x")
    has_outliers = x is not None and max(x.max(), -x.min()) > OUTLIER_DEVIATIONS
    layers += networks.dense(rows, after_embeddings=bool(vocabularies), has_outliers=has_outliers)
    return Recipe(
        title=f"Predict {quoted(target)} from the other columns of {quoted(source.path.name)}.",
        source=source,
        dataset=dataset,
        layers=[*layers, networks.OUTPUT],
        loss=wishes.loss_name(holds_classes),
        optimizer=networks.dense_optimizer(vocabularies),
        # Embeddings learn their rows by heart within a few epochs.
        steps=1500 if vocabularies else 3000 if rows < 5000 else 12_000,
        most_epochs=20 if vocabularies else 300 if rows < 100 else 100,
        data_comments=DATA_COMMENTS,
    )


def _missing_signs(parsed: Parsed) -> list[str]:
    return sorted({cell for each in parsed.chooser.surveys.values() for cell in each.strays} & MISSING_SIGNS)


def _names_things(sample: Survey) -> bool:
    is_named = sample.is_named_as_id or ENTITY_NAME.fullmatch(sample.name) is not None
    return is_named and (sample.holds_whole_numbers or not sample.holds_numbers)


def _distinct_values(parsed: Parsed, target: str) -> dict[str, list[str]]:
    """The values of the columns in doubt."""
    names = [
        name
        for name, sample in parsed.chooser.surveys.items()
        if (name == target and sample.distinct <= MOST_NUMBERED_CLASSES)
        or (name != target and _may_hold_labels(sample))
    ]
    return {name: list(filter(None, parsed.labels(name).distinct())) for name in names}


def _may_hold_labels(sample: Survey) -> bool:
    if sample.holds_dates or not sample.filled or sample.identifies_rows:
        return False
    # A stray such as `3+` is a label if it keeps coming, and a mistake if it does not.
    strays = sample.strays
    has_open_end = bool(strays) and min(strays.values()) >= 3 and sample.distinct <= FEW_VALUES
    return _names_things(sample) or has_open_end or not sample.holds_numbers


def _with_roles(source: Table, parsed: Parsed, rows: int, counts: dict[str, int]) -> Table:
    ids: list[str] = []
    categorical: list[str] = []
    useless: list[str] = []
    for name, count in counts.items():
        sample = parsed.survey(name)
        is_entity = _names_things(sample) and name != "x"
        if count > (FEW_VALUES if is_entity else 2 * FEW_VALUES) and count <= rows * (
            0.75 if is_entity else 0.2
        ):
            ids.append(name)
        elif sample.holds_numbers:
            (categorical if count <= FEW_VALUES else useless).append(name)
    return dataclasses.replace(source, ids=ids, categorical=categorical, exclude=[*source.exclude, *useless])


def _holds_classes(sample: Survey, values: list[str] | None, rows: int) -> bool:
    """Words are classes, and so are a few whole numbers that keep coming, unless named as amounts."""
    if not sample.holds_numbers:
        return not sample.holds_dates
    if values is None or not are_numbers(values) or not all(float(value).is_integer() for value in values):
        return False
    if len(values) == 2 or CLASS_NAME.search(sample.name):
        return len(values) <= MOST_NUMBERED_CLASSES
    return len(values) <= min(12, rows / 3) and not AMOUNT_NAME.search(sample.name)
