"""Weights and checkpoints as safetensors files, written and read a block of rows at a time.

The library's writer wants every tensor in memory, which no rank of a sharded model can afford, so the
header is written here. Its metadata opens with a SHA-256 of all the bytes after that checksum.
"""

import contextlib
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from lockgrad.messages import install_advice
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.files import atomic_file, discard, writing
from lockgrad_cli.runs.summary import FORMAT, check_format
from lockgrad_cli.system import patiently

BLOCK_BYTES = 8 << 20

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_CODES = {dtype.name: code for code, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8
_BEFORE_CHECKSUM = b'{"__metadata__":{"sha256":"'
_CHECKSUM_DIGITS = 64
_CHECKPOINT_NAME = re.compile(r"step-([0-9]+)\.safetensors")


class DamagedFileError(InputError):
    """The file's bytes are not those that were written."""


class RowSource(Protocol):
    """A tensor that yields a range of its rows on request: an array, or shards to be gathered."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice | tuple[()], /) -> Any:
        """The rows as an array. A tensor of no axes is asked for `()`."""


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. `tensor[start:stop]` reads those rows alone, and `tensor[()]` all of it."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice | tuple[()]) -> NDArray[Any]:
        # The file is mapped anew for each read, or all the pages read so far would count as memory held.
        with _opened(self.path) as file:
            if not isinstance(rows, slice):
                return np.asarray(file.get_tensor(self.name))
            start, stop, _ = rows.indices(self.shape[0])
            if start >= stop or 0 in self.shape:
                return np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
            return np.asarray(file.get_slice(self.name)[start:stop])


@dataclass(frozen=True)
class LazyRows:
    """A tensor whose rows are produced only when they are asked for, so that it is never whole in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice | tuple[()]], Any]

    def __getitem__(self, rows: slice | tuple[()], /) -> Any:
        return self.read(rows)


def transposed(matrix: StoredTensor) -> RowSource:
    def read(rows: slice | tuple[()]) -> NDArray[Any]:
        # In blocks, so that a rank holds no more than the columns that it asks for.
        return np.concatenate([matrix[block].T[rows].copy() for block in row_blocks(matrix)], axis=1)

    return LazyRows(matrix.shape[::-1], matrix.dtype, read)


def row_blocks(tensor: RowSource) -> list[slice | tuple[()]]:
    """The indexes at which `write_tensors` reads a tensor, in order."""
    if not tensor.shape:
        return [()]
    count, *others = tensor.shape
    rows = max(1, BLOCK_BYTES // max(1, math.prod(others) * tensor.dtype.itemsize))
    return [slice(start, min(start + rows, count)) for start in range(0, count, rows)]


def write_tensors(
    path: Path, tensors: Mapping[str, RowSource], metadata: Mapping[str, str] | None = None
) -> None:
    """Replaces the file atomically. The bytes depend on the names, values and metadata alone."""
    # With the widest elements first, every tensor starts at a multiple of its element's size.
    ordered = dict(sorted(tensors.items(), key=lambda item: (-item[1].dtype.itemsize, item[0])))
    header = _header(ordered, metadata or {})
    unchecked = len(_BEFORE_CHECKSUM) + _CHECKSUM_DIGITS
    checksum = hashlib.sha256(header[unchecked:])
    with atomic_file(path) as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for block in itertools.chain.from_iterable(map(_blocks, ordered.values())):
            checksum.update(block)
            file.write(block)
        file.seek(_LENGTH_BYTES + len(_BEFORE_CHECKSUM))
        file.write(checksum.hexdigest().encode())


def stored_tensors(path: Path) -> dict[str, StoredTensor]:
    """The file's tensors, of which nothing is read yet but their shapes."""
    with _opened(path) as file:
        return _listed(file, path)


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return dict(file.metadata() or {})


def verify(path: Path, *, required: bool = True) -> None:
    """Raises DamagedFileError unless the file matches its checksum."""
    with _reading(path), patiently(lambda: path.open("rb")) as file:  # A run may be replacing it.
        file.seek(_LENGTH_BYTES)
        if file.read(len(_BEFORE_CHECKSUM)) != _BEFORE_CHECKSUM:
            if required:
                raise DamagedFileError(f"{path} is damaged: it has no checksum")
        elif file.read(_CHECKSUM_DIGITS) != hashlib.file_digest(file, "sha256").hexdigest().encode():
            raise DamagedFileError(f"{path} is damaged: it does not match its checksum")


def _listed(file: Any, path: Path) -> dict[str, StoredTensor]:
    tensors = {}
    for name in file.offset_keys():
        view = file.get_slice(name)
        if (code := view.get_dtype()) == "BF16":
            _teach_bfloat16(path)
        if code not in _DTYPES:
            raise InputError(f"{path} holds `{name}` as {code}, which NumPy lacks; save it as float32")
        tensors[name] = StoredTensor(path, name, tuple(view.get_shape()), _DTYPES[code])
    return tensors


def _teach_bfloat16(path: Path) -> None:
    """NumPy knows bfloat16 once ml_dtypes is imported."""
    try:
        import ml_dtypes
    except ImportError:
        raise InputError(f"{path} holds bfloat16; to read it, {install_advice('pretrained')}") from None
    _DTYPES["BF16"] = np.dtype(ml_dtypes.bfloat16)


def _header(tensors: Mapping[str, RowSource], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"sha256": "0" * _CHECKSUM_DIGITS, **metadata}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + math.prod(tensor.shape) * tensor.dtype.itemsize
        entries[name] = {
            "dtype": _CODES[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    return header + b" " * (-len(header) % _LENGTH_BYTES)


def _blocks(tensor: RowSource) -> Iterator[memoryview]:
    for rows in row_blocks(tensor):
        yield np.ascontiguousarray(tensor[rows], tensor.dtype.newbyteorder("<")).reshape(-1).data


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with _reading(path), safe_open(path, "np") as file:
        yield file


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise DamagedFileError(f"{path} is damaged, or is not a safetensors file ({error})") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on from `step`."""

    step: int
    state: dict[str, Any]
    tensors: dict[str, StoredTensor]


class Checkpoints:
    """A run's checkpoints/ folder, with one file per saved step."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self) -> dict[int, Path]:
        """The checkpoints by step, the newest first."""
        found = {
            int(name[1]): path
            for path in self.path.glob("*")
            if (name := _CHECKPOINT_NAME.fullmatch(path.name))
        }
        return dict(sorted(found.items(), reverse=True))

    def save(
        self, step: int, tensors: Mapping[str, RowSource], state: Mapping[str, Any], *, keep: int
    ) -> None:
        """Saves the tensors and a state of JSON's types (NaN and infinity too), and keeps the last `keep`.

        No checkpoint is deleted until the new one is on the disk.
        """
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
            for abandoned in self.path.glob(".*.partial"):
                discard(abandoned)
            metadata = {"format": str(FORMAT), "step": str(step), "state": json.dumps(state)}
            write_tensors(self.path / f"step-{step:09d}.safetensors", tensors, metadata)
            files = self.files()
            # Those past `step` are the damaged ones that a resumed run went back from.
            kept = [saved for saved in files if saved <= step][:keep]
            for saved in files.keys() - kept:
                discard(files[saved])

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint that is whole. `warn` is told of each damaged one that is skipped."""
        files = self.files()
        for position, path in enumerate(files.values(), start=1):
            try:
                return _read_checkpoint(path)
            except DamagedFileError as error:
                fallback = "the checkpoint before it" if position < len(files) else "the start of the run"
                warn(f"{error}; going back to {fallback}")
        return None


def _read_checkpoint(path: Path) -> Checkpoint:
    verify(path)
    metadata = read_metadata(path)
    if not {"format", "step", "state"} <= metadata.keys():
        raise DamagedFileError(f"{path} is not a checkpoint")
    check_format(path, int(metadata["format"]))
    return Checkpoint(int(metadata["step"]), json.loads(metadata["state"]), stored_tensors(path))
