"""Telling a last row of totals from a record that is called `Total`."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lockgrad_cli.data.table.formats.reader import Block

TOTAL = re.compile(
    r"(grand )?(totals?|sum|totale|totaal|totalt|summe|gesamt|gesamtergebnis"
    r"|suma|razem|итого|всего|合计|合計|总计|합계):?",
    re.IGNORECASE,
)


def total_label(row: Block) -> str | None:
    """The first filled cell of a block of one row, if it is a word such as `Total`."""
    label: str = row.columns[_label_place(row)][0].as_py().strip()
    return label if TOTAL.fullmatch(label) else None


def is_only(row: Block, above: Iterable[Block]) -> bool:
    """Whether no row above has this row's label."""
    place = _label_place(row)
    return not any(pc.equal(block.columns[place], row.columns[place][0]).true_count for block in above)


def is_sum(row: Block, above: Iterable[Block]) -> bool:
    """Whether most numbers of the row are the sums of their columns. Those that are means do not count."""
    claims = {place: _numbers(cells)[:, 0] for place, cells in enumerate(row.columns)}
    claims = {place: claim for place, claim in claims.items() if not np.isnan(claim).all()}
    tallies = {place: np.zeros((3, 2)) for place in claims}
    for block in above:
        for place, tally in tallies.items():
            values = _numbers(block.columns[place])
            tally += [np.nansum(values, 1), np.sum(~np.isnan(values), 1), np.sum(abs(values) > 0, 1)]
    votes = 0
    for place, (total, count, addends) in tallies.items():
        # Each addend may have been rounded to the decimals that the total shows.
        decimals = re.search(r"[.,](\d+)\D*$", row.columns[place][0].as_py())
        step = 10.0 ** -len(decimals[1]) if decimals else 0.0
        claim = claims[place]
        slack = np.maximum(np.minimum(step * np.sqrt(count), abs(claim) / 1000), abs(claim) * 1e-9)
        if (sums := abs(claim - total) <= slack).any():
            votes += bool((addends[sums] > 1).any())
        elif not (abs(claim * count - total) <= (step or 1) * count / 2).any():
            votes -= 1
    return votes > 0


def _label_place(row: Block) -> int:
    return next((place for place, cells in enumerate(row.columns) if cells[0].as_py().strip()), 0)


def _numbers(cells: pa.Array) -> NDArray[np.float64]:
    """The cells' values with a decimal point and with a decimal comma, in two rows; NaN for no number."""
    signed = pc.replace_substring_regex(cells, r"^\s*[(−]|^(.*\d)-\s*$", r"-\1")
    digits = pc.replace_substring_regex(signed, r"[^-\d.,]", "")
    readings = []
    for decimal, thousands in (".,", ",."):
        text = pc.replace_substring(pc.replace_substring(digits, thousands, ""), decimal, ".")
        valid = pc.if_else(pc.match_substring_regex(text, r"^-?(\d{1,40}(\.\d*)?|\.\d+)$"), text, None)
        readings.append(valid.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.array(readings)
