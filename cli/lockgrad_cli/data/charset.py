"""Finding out how a file's bytes spell text."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path

from lockgrad.core.errors import ArgumentError
from lockgrad.core.wording import quoted
from lockgrad_cli.data.files import CHUNK_BYTES, first_bytes, opened
from lockgrad_cli.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What other encodings look like when they are read as Windows-1252.
NOT_WESTERN = "|".join(
    (
        "[\ufffdƒ†‡ˆ‰˜¤¦¨¬¯¶¸Ÿ]",  # bytes that it lacks, and signs that hardly any text has
        "[^\0-\x7f\xa0€£–—…‘’“”„«»]{4}|[ŒœŠšŽž‹][^\0-\x7f]",  # runs of accented letters: another script
        "[a-z][¢£¥§©±³¹¼½¾¿][a-z]|[a-z][ŠŒŽ]",  # a sign or a capital within a word: another Latin code page
        "[ÂÃ][\xa0-\xbf]|â€",  # UTF-8
    )
)
CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x1a]|\0+")
ADVICE = "set `data.encoding` to the file's encoding (such as cp1250, cp1251, shift_jis or gbk)"


def check_encoding_name(name: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8").read()
    except (LookupError, ValueError) as error:
        raise ArgumentError("encoding", f"{quoted(name)} is not a text encoding") from error


def find_encoding(path: Path, notes: list[str], usual: str | None = None) -> str:
    """The file's encoding. `usual` is what the user has said of such files, for one that is not Unicode."""
    start = first_bytes(path, 4096)
    for mark, name in BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return name
    if b"\0" in start:
        even, odd = start[0::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 16 and min(even, odd) <= max(even, odd) / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
    if len(CONTROL_BYTES.findall(start)) > max(len(start) / 20, 2):
        raise InputError(f"{path}: holds binary data, not text")
    if _is_utf8(path):
        return "utf-8"
    if usual is not None:
        return usual
    _require_western(path)
    notes.append(f"{path.name} is not UTF-8, and was read as Windows-1252; `data.encoding` changes that.")
    return "cp1252"


def _is_utf8(path: Path) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with opened(path) as file:
        try:
            while chunk := file.read(CHUNK_BYTES):
                decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    return True


def _require_western(path: Path) -> None:
    with opened(path) as file, io.TextIOWrapper(file, "cp1252", errors="replace") as text:
        for number, line in enumerate(text, 1):
            if not line.isascii() and (odd := re.search(NOT_WESTERN, line)):
                near = quoted(line[max(odd.start() - 10, 0) : odd.end() + 10].strip())
                raise InputError(
                    f"{path}, line {number}: the file is not all UTF-8, and as Windows-1252 it reads {near}; "
                    + ADVICE
                )


@contextlib.contextmanager
def opened_text(path: Path, encoding: str) -> Iterator[io.TextIOBase]:
    """A file's text, without a byte-order mark, and with every kind of line end as `\\n`."""
    with opened(path) as file, io.TextIOWrapper(file, encoding) as text:
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise InputError(f"{path}: is not {encoding} text, or is cut short; {ADVICE}") from error
