"""Reading NumPy's files: an .npz archive, or .npy files by memory map."""

import math
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from lockgrad.messages import quoted
from lockgrad_cli.data.encoding import Array, Fields
from lockgrad_cli.data.files import entries, first_bytes
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory

# NumPy parses a header as Python source, and zipfile has an error for each feature that it lacks.
_READ_ERRORS = (
    *(ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
)


def read_arrays(path: Path) -> Fields:
    """The arrays of an .npz file, of a folder of .npy files, or of one .npy file, which is called `x`.

    Nothing is unpickled, and no size in a header is trusted.
    """
    if path.is_dir():
        arrays = {file.stem: _memory_map(file) for file in entries(path) if file.suffix.lower() == ".npy"}
    elif first_bytes(path, 6) == npy_format.MAGIC_PREFIX:
        arrays = {"x": _memory_map(path)}
    else:
        arrays = _read_npz(path)
    if not arrays:
        raise InputError(f"{path}: holds no .npy arrays")
    return arrays


def _memory_map(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            _check_header(file, path.stat().st_size, str(path))
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    except _READ_ERRORS as error:
        raise InputError(f"{path}: is not a readable .npy file ({error})") from error
    return array


def _read_npz(path: Path) -> Fields:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            advice = "save the arrays as .npy files in a folder, which is read by memory map"
            require_memory(sum(member.file_size for member in members), f"{path}: the data", advice)
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    _check_header(file, member.file_size, f"{path}: array {quoted(name)}")
                    file.seek(0)
                    arrays[name] = npy_format.read_array(file, allow_pickle=False)
    except _READ_ERRORS as error:
        raise InputError(f"{path}: is not an .npz file, or is damaged or cut short ({error})") from error
    return arrays


def _check_header(file: IO[bytes], file_size: int, holder: str) -> None:
    major, _ = npy_format.read_magic(file)
    read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{holder} holds pickled Python objects, which could run code; save it as an array of numbers"
        )
    promised, present = math.prod(shape) * dtype.itemsize, file_size - file.tell()
    if promised > present:
        raise InputError(
            f"{holder} is cut short: its header promises {promised:,} bytes, and has {present:,}"
        )
