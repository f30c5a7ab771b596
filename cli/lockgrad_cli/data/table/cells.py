"""Operations on Arrow arrays of cells, which the parsers of numbers and of dates share."""

import json
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lockgrad_cli.data.encoding import Floats, Mask
from lockgrad_cli.data.labels import BLANKS
from lockgrad_cli.system import shell_word

# In `data.blanks`, this stands for every cell that is not a number or a date in a column of them.
ANY_TEXT = "<text>"
# The way out for cells that are not of their column's kind; `{key}` is the option that makes them blanks.
MEND = "Mend such cells, or make them blanks with {key}"
PADDING = " \t\n\r\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
# The scripts that put no spaces between words, as the inside of a character class.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
OTHER_DIGIT = r"[^\P{Nd}0-9]"
# The signs that go with full-width digits, and Arabic's decimal and thousands marks.
OTHER_SIGNS = str.maketrans("．，－＋％／：（）٫٬٪", ".,-+%/:().'%")


@dataclass
class CellError(Exception):
    """A cell that its column's parser cannot read."""

    index: int
    problem: str


def blanks_of(name: str, blanks: Iterable[str]) -> list[str]:
    """The entries of `data.blanks` as they apply to one column: `-999 in depth` is `-999` there alone."""
    return [blank.removesuffix(f" in {name}") for blank in blanks]


def option(key: str, values: Iterable[str]) -> str:
    """The option that sets a list in the `data` section, ready to paste into a shell."""
    # YAML's single quotes leave the double ones, which every shell knows, for the whole argument.
    entries = [
        "'" + value.replace("'", "''") + "'" if value.isprintable() else json.dumps(value)
        for value in dict.fromkeys(values)
    ]
    return "--set " + shell_word(f"data.{key}=[{', '.join(entries)}]")


def as_text(cells: pa.Array) -> pa.Array:
    """The cells as a text file would spell them; a null is empty."""
    if not pa.types.is_floating(cells.type):
        text = cells if pa.types.is_string(cells.type) else cells.cast(pa.string())
        return text.fill_null("") if text.null_count else text
    values = as_floats(cells)
    # A column of ids that has blanks is often saved as floats.
    is_whole = (values == np.trunc(values)) & (np.abs(values) < 2**63)
    whole = pa.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole)
    others = pa.array(values, mask=is_whole | np.isnan(values))
    return pc.coalesce(whole.cast(pa.string()), others.cast(pa.string()), "")


def as_floats(cells: pa.Array) -> Floats:
    values: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    return values


def trimmed(cells: pa.Array, blanks: Collection[str]) -> pa.Array:
    """The cells' text in ASCII digits and without its padding, and null for each spelling of a blank."""
    text = _in_ascii_digits(pc.utf8_trim(as_text(cells), PADDING))
    spellings = pa.array([*BLANKS, *(blank.strip().lower() for blank in blanks)], pa.string())
    blank = pc.is_in(pc.utf8_lower(text), spellings)
    return pc.if_else(blank, None, text) if blank.true_count else text


def as_written(cells: pa.Array, blanks: Collection[str]) -> pa.Array:
    """The cells' text, unchanged but for a null in place of each of `blanks`."""
    text, spellings = as_text(cells), pa.array([blank.strip().lower() for blank in blanks], pa.string())
    return pc.if_else(pc.is_in(pc.utf8_lower(pc.utf8_trim(text, PADDING)), spellings), None, text)


def _in_ascii_digits(text: pa.Array) -> pa.Array:
    if is_ascii(text) or not matching(text, OTHER_DIGIT).any():
        return text
    signed = (cell.translate(OTHER_SIGNS) for cell in text.to_pylist())
    return pa.array("".join(str(unicodedata.decimal(sign, sign)) for sign in cell) for cell in signed)


def matching(text: pa.Array, pattern: str) -> Mask:
    if not len(text):
        return np.zeros(0, bool)
    found = pc.match_substring_regex(text, pattern)
    return np.asarray(found.fill_null(False) if found.null_count else found)


def holds(text: pa.Array, characters: str) -> bool:
    """Whether one of these characters occurs in the cells' buffer: far quicker than asking of each cell."""
    content = bytes(text.buffers()[2] or b"")
    return any(character.encode() in content for character in characters)


def is_ascii(text: pa.Array) -> bool:
    return bytes(text.buffers()[2] or b"").isascii()


def refuse_first(wrong: Mask, problem: str) -> None:
    if wrong.any():
        raise CellError(int(wrong.argmax()), problem)
