"""Turning a file's bytes into text. charset-normalizer finds the encoding, unless the user names it."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from lockgrad.errors import ArgumentError
from lockgrad.messages import quoted
from lockgrad_cli.data.files import CHUNK_BYTES, opened
from lockgrad_cli.errors import InputError

# Offered every code page, the library often takes a short Western text for Baltic or Chinese.
NARROW = ["utf_16", "utf_32", "utf_8", "cp1252"]
WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
# At least 512 bytes, which end neither after a UTF-16 high surrogate nor before a UTF-8 continuation byte.
SAMPLE = re.compile(rb"(?s).{512}(?:....)*?(?<![\xd8-\xdb])(?<![\xd8-\xdb].)(?![\x80-\xbf])")
# Almost any bytes are valid Windows-1252, but no Western word has such a run.
MOJIBAKE = re.compile("[¤-ÿ]{4}")
ADVICE = "set `data.encoding` to the file's encoding (such as cp1250, cp1251, shift_jis or gbk)"


def check_encoding_name(name: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8").read()
    except (LookupError, ValueError) as error:
        raise ArgumentError("encoding", f"{quoted(name)} is not a text encoding") from error


def detect_encoding(sample: bytes) -> str | None:
    """Which of UTF-8, UTF-16, UTF-32 and Windows-1252 the bytes are in, if any."""
    if sample.isascii() and b"\0" not in sample:  # spares most commands the library's import
        return "utf_8"
    from charset_normalizer import from_bytes

    offered = WIDE if sample.count(0) > len(sample) / 16 else NARROW
    # The library's threshold and ranking are tuned to prose, and would turn down sound tables.
    matches = from_bytes(sample, cp_isolation=offered, threshold=math.inf, preemptive_behaviour=False)
    best = max(matches, key=lambda match: (match.encoding == "utf_8", "\n" in str(match)), default=None)
    return None if best is None else best.encoding


def find_encoding(path: Path, notes: list[str], trained: str | None = None) -> str:
    """The file's encoding. One that is not Unicode is given `trained`, the training file's, if any."""
    sample = _sample(path)
    encoding = detect_encoding(sample)
    if encoding and encoding != "cp1252":
        return encoding
    if trained is not None:
        return trained
    if encoding is None or MOJIBAKE.search(text := sample.decode(encoding)):
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252; if it is text, {ADVICE}")
    example = next(word for word in re.split(r'[\t\n\r ,;|"]', text) if not word.isascii())
    notes.append(
        f"{path.name} is not UTF-8, and was read as Windows-1252; "
        f"if {quoted(example)} is misspelt, set `data.encoding`."
    )
    return encoding


def _sample(path: Path) -> bytes:
    """The bytes around the first one that is not ASCII, however late it comes, or else the first ones."""
    with opened(path) as file:
        start = 0
        while chunk := file.read(CHUNK_BYTES):
            if not chunk.isascii():
                start = max(file.tell() - len(chunk.lstrip(bytes(range(128)))) - 256, 0)
                break
        file.seek(start - start % 4)
        content = file.read(CHUNK_BYTES)
    return sample[0] if (sample := SAMPLE.match(content)) else content


@contextlib.contextmanager
def opened_text(path: Path, encoding: str) -> Iterator[io.TextIOBase]:
    """A file's text, without a byte-order mark, and with every kind of line end as `\\n`."""
    with opened(path) as file, io.TextIOWrapper(file, encoding) as text:
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            name = encoding.replace("utf_", "utf-")
            raise InputError(f"{path}: is not all {name} text, or is cut short; {ADVICE}") from error


def read_text(path: Path, encoding: str | None, notes: list[str], trained: str | None = None) -> str:
    with opened_text(path, encoding or find_encoding(path, notes, trained)) as file:
        return file.read()
