"""What a table's columns are for: which hold ids, which are one-hot, and whether the target holds classes."""

import dataclasses
import re

import numpy as np

from lockgrad.core.wording import quoted
from lockgrad_cli.data import Table
from lockgrad_cli.data.table.leaks import is_named_as_id, repeats
from lockgrad_cli.data.table.parsed import Parsed
from lockgrad_cli.data.table.survey import Survey

CLASS_NAME = re.compile(r"class|label|categor|type|kind|species|digit|group", re.IGNORECASE)
AMOUNT_NAME = re.compile(r"rating|score|stars|price|amount|quantity|(\b|_)(count|age)(\b|_)", re.IGNORECASE)
FEW_VALUES = 30
MOST_NUMBERED_CLASSES = 200
# A log of ratings has a user, an item, a rating and a time.
MOST_LOG_COLUMNS = 4


def unnamed_ids(parsed: Parsed, names: list[str], target: str) -> list[str]:
    """In a file with no header, the columns of whole numbers that hold ids and not amounts.

    These are the first two columns of a log, which has each pair once, and long runs from 0 or 1.
    """
    if parsed.table.dialect.header_row != 0:
        return []
    surveys = map(parsed.survey, names)
    whole = [each.name for each in surveys if each.plain and each.holds_whole_numbers and each.distinct > 1]
    whole = [name for name in whole if np.nanmin(parsed.numbers(name)) >= 0]
    found = [name for name in whole if _is_long_run(parsed, name)]
    pair = parsed.table.names[:2]
    if 2 < len(parsed.table.names) <= MOST_LOG_COLUMNS and set(pair) <= set(whole):
        pairs = np.unique(parsed.numbers(pair[0]) + 1j * parsed.numbers(pair[1]))
        is_log = len(pairs) >= 0.95 * parsed.count and any(repeats(parsed.survey(name)) for name in pair)
        if is_log and not any(_moves_with_target(parsed, name, target) for name in pair):
            found += pair
    return [name for name in whole if name in found and not _moves_with_target(parsed, name, target)]


def _is_long_run(parsed: Parsed, name: str) -> bool:
    values, survey = parsed.numbers(name), parsed.survey(name)
    is_dense = np.nanmin(values) <= 1 and survey.distinct >= 0.9 * np.nanmax(values)
    # Percentages and the levels of a pixel run from 0 too.
    return bool(is_dense and survey.distinct > 256 and repeats(survey))


def _moves_with_target(parsed: Parsed, name: str, target: str) -> bool:
    if name == target or not parsed.survey(target).plain:
        return False
    both = np.stack([parsed.numbers(name), parsed.numbers(target)])
    both = both[:, ~np.isnan(both).any(axis=0)]
    if both.shape[1] < FEW_VALUES or not np.ptp(both, axis=1).all():
        return False
    return bool(abs(np.asarray(np.corrcoef(both))[0, 1]) > max(0.3, 4 / np.sqrt(both.shape[1])))


def with_roles(source: Table, parsed: Parsed, names: list[str], unnamed: list[str]) -> Table:
    """The source with each of these columns in `ids`, `categorical` or `exclude`, where it needs to be."""
    ids: list[str] = []
    categorical: list[str] = []
    exclude = list(source.exclude)
    for survey in map(parsed.survey, names):
        name = survey.name
        if survey.holds_dates or not survey.filled:
            continue
        if name in unnamed:
            (ids if survey.distinct < survey.filled else exclude).append(name)
        elif is_named_as_id(survey) and not survey.identifies_rows:
            if survey.distinct > FEW_VALUES and repeats(survey):
                ids.append(name)
            elif survey.holds_numbers:
                (categorical if survey.distinct <= FEW_VALUES else exclude).append(name)
        elif _has_open_end(survey):
            categorical.append(name)
        elif not survey.holds_numbers and 2 * FEW_VALUES < survey.distinct <= 0.2 * parsed.count:
            # An id would be a field, and the features' field has this name already.
            ids += [name] * (name != "x")
    return dataclasses.replace(source, ids=ids, categorical=categorical, exclude=exclude)


def _has_open_end(survey: Survey) -> bool:
    """A stray such as `3+` is a label if it keeps coming, and a mistake if it does not."""
    return bool(survey.strays) and min(survey.strays.values()) >= 3 and survey.distinct <= FEW_VALUES


def holds_classes(parsed: Parsed, target: str, unnamed: list[str]) -> bool:
    """Words and ids are classes. So are a few whole numbers that keep coming, unless named as amounts."""
    survey = parsed.survey(target)
    is_id = target in unnamed or (is_named_as_id(survey) and (survey.is_named_as_id or repeats(survey)))
    if is_id or not survey.holds_numbers:
        if survey.distinct > max(100, survey.filled / 2):
            advice = "`--set loss=mse` if it is an amount" if survey.holds_numbers else "one that repeats"
            raise parsed.table.refusal(
                f"the target {quoted(target)} has {survey.distinct:,} different values in {survey.filled:,} "
                f"rows, which is too many for classes; name another column with --target, or give {advice}"
            )
        return True
    if _has_open_end(survey):
        return True
    if survey.strays or survey.unit or survey.symbol or not survey.holds_whole_numbers:
        return False
    if survey.distinct == 2:
        return True
    if CLASS_NAME.search(target):
        return survey.distinct <= min(MOST_NUMBERED_CLASSES, max(100, survey.filled / 2))
    return 1 < survey.distinct <= min(12, survey.filled / 3) and not AMOUNT_NAME.search(target)


def is_input(survey: Survey) -> bool:
    """Whether a column can be read, and says more of a row than which one it is."""
    if survey.holds_numbers:
        return not survey.strays and not survey.identifies_rows
    return survey.holds_dates or survey.distinct < survey.filled
