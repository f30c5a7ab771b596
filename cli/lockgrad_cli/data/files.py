"""Opening the user's files, so that whatever is wrong with one becomes a refusal that names it."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from lockgrad_cli.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """A file's bytes, unpacked if it is gzipped, whatever its name."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder, where a file is needed")
        if not path.is_file():
            problem = "is a pipe or a device; save the data to a file" if path.exists() else "no such file"
            raise InputError(f"{path}: {problem}")
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged or cut short ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from error


def first_bytes(path: Path, count: int) -> bytes:
    with opened(path) as file:
        return file.read(count)


def read_at_most(file: io.BufferedIOBase, count: int) -> bytearray:
    """Up to `count` bytes, read by pieces so that a size that a header only claims is not allocated."""
    content = bytearray()
    while chunk := file.read(min(CHUNK_BYTES, count - len(content))):
        content += chunk
    return content


def entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without those that operating systems hide or add."""
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)  # Windows' paths sort without case.
    except OSError as error:
        raise InputError(f"{folder}: cannot be read as a folder ({error.strerror})") from error
    return [path for path in paths if not path.name.startswith(".") and path.name != "__MACOSX"]
