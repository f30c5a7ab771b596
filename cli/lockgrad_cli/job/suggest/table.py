"""A job for a table: its columns' roles, how it is validated, and a network to match."""

import dataclasses

from lockgrad.core.wording import listed, quoted
from lockgrad_cli.data import Table, TableEncoding
from lockgrad_cli.data.table.formats import open_table
from lockgrad_cli.data.table.leaks import Leaks
from lockgrad_cli.data.table.parsed import Parsed, parse
from lockgrad_cli.data.table.share import row_keys
from lockgrad_cli.job.suggest import networks, roles
from lockgrad_cli.job.suggest.question import question_of, with_ids_held_out
from lockgrad_cli.job.suggest.recipe import Question, Recipe, Wishes

MISSING_SIGNS = {"?", "-", "--", ".", "..", "–", "—"}
OUTLIER_DEVIATIONS = 8
DATA_COMMENTS = {
    "ids": "numbered for the embeddings below",
    "categorical": "one-hot, though they hold numbers",
    "blanks": "these mean a missing value",
    "features": "the other columns are left out",
    "exclude": "left out of the features",
}


def for_table(source: Table, wishes: Wishes) -> Recipe:
    table = open_table(source.path, source, source.named_columns)
    if source.target is None:
        raise table.refusal(f"say which column to predict with --target; it has {listed(table.names, 30)}")
    target = table.names[table.place(source.target)]
    with parse(table, source, [name for name in table.names if len(table.matches(name)) == 1]) as parsed:
        if source.blanks is None and (blanks := _missing_signs(parsed, source, target)):
            source = dataclasses.replace(source, blanks=blanks)
            parsed.set_blanks(blanks)
        excluded = source.exclude
        source, holds_classes, question = _decide(source, parsed, target, wishes)
    dataset = wishes.load(source, holds_classes)
    if ids := [name for name in source.exclude if name not in excluded]:
        dataset.notes.append(
            f"Left out {listed(ids)}, in `data.exclude`: an id says nothing about unseen ones."
        )
    encoding = dataset.encoding
    assert isinstance(encoding, TableEncoding)
    vocabularies = {name: field.vocabulary for name, field in encoding.fields.items() if field.vocabulary}
    layers = networks.inputs(vocabularies, ["x"] if encoding.features else [])
    x = dataset.training.fields.get("x")
    has_outliers = x is not None and max(x.max(), -x.min()) > OUTLIER_DEVIATIONS
    layers += networks.dense(parsed.count, after_embeddings=bool(vocabularies), has_outliers=has_outliers)
    return Recipe(
        title=f"Predict {quoted(target)} from the other columns of {quoted(source.path.name)}.",
        source=source,
        dataset=dataset,
        layers=[*layers, networks.OUTPUT],
        loss=wishes.loss_name(holds_classes),
        optimizer=networks.dense_optimizer(vocabularies),
        # Embeddings learn their rows by heart within a few epochs.
        steps=1500 if vocabularies else 3000 if parsed.count < 5000 else 12_000,
        most_epochs=20 if vocabularies else 300 if parsed.count < 100 else 100,
        data_comments=DATA_COMMENTS,
        question=question,
    )


def _offered(parsed: Parsed, source: Table, target: str) -> list[str]:
    """The columns that the user's keys leave for the model to read."""
    table = parsed.table
    if source.features is not None:
        return [table.names[table.place(name)] for name in (*source.features, *source.ids)]
    excluded = {table.names[table.place(name)] for name in source.exclude}
    return [name for name in parsed.chooser.surveys if name != target and name not in excluded]


def _missing_signs(parsed: Parsed, source: Table, target: str) -> list[str]:
    names = [*_offered(parsed, source, target), target]
    return sorted({cell for name in names for cell in parsed.survey(name).strays} & MISSING_SIGNS)


def _decide(
    source: Table, parsed: Parsed, target: str, wishes: Wishes
) -> tuple[Table, bool, Question | None]:
    """The source with its roles and its split, whether the target holds classes, and the question."""
    offered = _offered(parsed, source, target)
    unnamed = roles.unnamed_ids(parsed, [*offered, target], target)
    if not wishes.data_keys & {"features", "categorical", "ids"}:
        source = roles.with_roles(source, parsed, offered, unnamed)
    holds_classes = wishes.wants_classes
    if holds_classes is None:
        holds_classes = roles.holds_classes(parsed, target, unnamed)
    survey = parsed.survey(target)
    source = wishes.sized(source, survey.filled, 256 if source.ids and survey.filled >= 20_000 else None)
    # What cannot be read as the kind that it has is refused when the table is loaded, with the right advice.
    readable = [
        name for name in offered if name not in source.exclude and roles.is_input(parsed.survey(name))
    ]
    if not survey.filled or not (holds_classes or (survey.holds_numbers and not survey.strays)):
        return source, holds_classes, None
    keys = row_keys(parsed, readable, None)
    leaks = Leaks(parsed, target, holds_classes, keys, readable, [*source.ids, *unnamed])
    others = [name for name in parsed.chooser.surveys if name != target]
    source = with_ids_held_out(source, leaks, others, wishes)
    return source, holds_classes, question_of(source, leaks, others)
