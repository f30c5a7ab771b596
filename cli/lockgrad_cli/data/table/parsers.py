"""Choosing a parser for each column: by its sample when training, and by its fitted kind ever after."""

from collections.abc import Sequence

from lockgrad.core.wording import quoted
from lockgrad_cli.data.encoding import Task
from lockgrad_cli.data.table.columns import Date, Feature, Id, Number
from lockgrad_cli.data.table.formats import Reader
from lockgrad_cli.data.table.keys import Dialect
from lockgrad_cli.data.table.parsed import LabelParser, Parser
from lockgrad_cli.data.table.survey import Survey


def feature_parser(name: str, survey: Survey, asked_for: bool) -> Parser | None:
    """None, with a note, for a column that is left out."""
    sample = survey.samples[name]
    if reason := sample.why_left_out(asked_for):
        is_padding = not len(sample.text) and name == f"unnamed_{survey.table.place(name) + 1}"
        if not is_padding:
            survey.table.note(f"Left out {quoted(name)}: {reason}.")
        return None
    if sample.holds_numbers:
        if sample.is_named_as_id and not asked_for:
            survey.table.note(f"Took {quoted(name)} as a quantity; if it holds ids, list it in `data.ids`.")
        elif sample.counts_rows and not asked_for:
            survey.table.note(
                f"Took {quoted(name)} as a quantity, though it counts the rows; "
                "if it only identifies them, list the other columns in `data.features`."
            )
        return survey.number_parser(name)
    return survey.date_parser(name) if sample.holds_dates else LabelParser(survey.blanks)


def target_parser(name: str, survey: Survey, task: Task) -> Parser:
    if task is not Task.VALUES:
        return LabelParser(survey.blanks)
    if survey.samples[name].holds_numbers:
        return survey.number_parser(
            name, advice=". Mend it, or list it in `data.blanks` if it means no value"
        )
    return survey.number_parser(name, advice=", as this loss needs; for classes, use `loss: cross_entropy`")


def parsers_for(
    columns: Sequence[Feature | Id], table: Reader, keys: Dialect, usual: Dialect
) -> dict[str, Parser]:
    survey = Survey(table, keys, [column.name for column in columns if isinstance(column, Number | Date)])
    return {column.name: fitted_parser(column, survey, usual) for column in columns}


def fitted_parser(column: Feature | Id, survey: Survey, usual: Dialect) -> Parser:
    advice = ", as it was in the training data"
    if isinstance(column, Number):
        # The training file's decimal mark says nothing of a file that another program wrote.
        mark = column.decimal if survey.table.separator == usual.separator else None
        return survey.number_parser(column.name, mark, column.unit, advice)
    if isinstance(column, Date):
        return survey.date_parser(column.name, column.order, advice="")
    return LabelParser(survey.blanks)
