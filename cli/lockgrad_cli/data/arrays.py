"""The sources whose fields are arrays: `arrays`, from NumPy's files, and `synthetic`, which makes them up."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import choices, listed, quoted
from lockgrad_cli.data.assignment import split_dataset
from lockgrad_cli.data.augment import PictureSource
from lockgrad_cli.data.encoding import Array, Encoding, Fields, Mask, NewData, Rows, Task, fields_of
from lockgrad_cli.data.labels import check_class_count, numbered_as_trained, numbered_classes
from lockgrad_cli.data.numpy_files import read_arrays
from lockgrad_cli.data.sequences import LIST_SUFFIXES, Masks, TokenRule, mask_names, read_lists, with_padding
from lockgrad_cli.data.source import Dataset, LoadOptions, OtherPath, SplitFraction, SplitName
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import require_memory

Value = TypeVar("Value")

ENGINE_DTYPES = tuple(map(np.dtype, ("float32", "float64", "int64", "int32", "uint8", "bool")))
MOST_AXES = 16
SCAN_ELEMENTS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ArraySource(PictureSource, abstract=True):
    """A source whose fields are arrays as they stand."""

    target: str | None = None
    """The field that the loss compares with."""
    prebatched: bool = False
    """Whether the first axis counts whole batches, so that the fields of a batch may have any shapes."""
    split: SplitName | None = None
    """How a validation share is drawn: `stratified`, the default, or `random`, by the rows' positions."""

    @property
    def token_rule(self) -> TokenRule:
        return TokenRule()

    def _dataset(
        self, arrays: Fields, of_lists: Masks, origin: str, validation: object, options: LoadOptions
    ) -> Dataset:
        if self.target is not None:
            _require(arrays, self.target, origin)
        words = [name for name, array in arrays.items() if array.dtype.kind in "US" and name != self.target]
        notes = [f"Left out {quoted(name)}: it holds text." for name in words]
        arrays = {name: array for name, array in arrays.items() if name not in words}
        _check_lengths(arrays, origin)
        rule = self.token_rule
        masks = rule.shortened(self._masks(arrays, of_lists, origin), origin, notes)
        names = mask_names(masks, self.target)
        if self.target and names.get(self.target) == f"{self.target}_mask" and not options.own_loss:
            raise InputError(
                f"{origin}: the rows of the target {quoted(self.target)} are not as long as any input's"
            )
        arrays = _tokens({name: arrays[name] for name in arrays if name not in rule.lengths.values()}, masks)
        classes = None if self.target is None else self._classes(arrays[self.target], origin, options)
        reader = options.new_encoding(
            ArraysEncoding,
            fields={},
            prebatched=self.prebatched,
            target=self.target,
            classes=classes,
            keeps_whole_target=options.own_loss,
            token_rule=rule,
        )
        converted = reader.convert(arrays, origin, notes)
        if new := sorted(set(converted.new_classes)):
            problem = f"holds {listed(new)}, and the earlier run has no such class"
            raise InputError(f"{origin}: {quoted(self.target)} {problem}")
        fields = with_padding(converted.fields, masks, names, origin)
        infos = fields_of(fields)
        infos |= {name: dataclasses.replace(infos[name], mask=mask) for name, mask in names.items()}
        whole = Dataset.whole(fields, dataclasses.replace(reader, fields=infos), notes)
        return _fitting_longest_rows(split_dataset(whole, validation, self.split, options), rule.most)

    def _masks(self, arrays: Fields, of_lists: Masks, origin: str) -> Masks:
        """The real tokens of each field of sequences. Lists of one length are an ordinary field."""
        rule = self.token_rule
        for name in rule.padding | rule.lengths:
            _require(arrays, name, origin)
        uneven = {name: mask for name, mask in of_lists.items() if not mask.all()}
        masks = rule.masks(arrays, uneven, self.target, origin)
        masks = {name: mask for name, mask in masks.items() if name not in rule.lengths.values()}
        if taken := [name for name in masks if f"{name}_mask" in arrays.keys() - rule.lengths.values()]:
            problem = f"`{taken[0]}_mask` has the name of the mask of {quoted(taken[0])}"
            raise InputError(f"{origin}: {problem}; name it in `data.lengths`, or rename it")
        if masks and self.prebatched:
            raise ArgumentError("prebatched", "does not go with rows of different lengths")
        for key in ("max_tokens", "buckets"):
            if getattr(self, key, None) and not masks:
                advice = "say how they are padded, with `data.padding` or `data.lengths`"
                raise ArgumentError(key, f"is for rows of different lengths; {advice}")
        for name, mask in masks.items():
            if not mask.any():
                raise InputError(f"{origin}: {quoted(name)} holds nothing but padding")
        return masks

    def _classes(self, target: Array, origin: str, options: LoadOptions) -> list[str] | None:
        holder = f"{origin}: the target {quoted(self.target)}"
        row_shape = target.shape[1 + self.prebatched :]
        if target.dtype.kind in "US":
            if options.task is Task.VALUES:
                raise InputError(f"{holder} holds text; for classes, use `loss: cross_entropy`")
            earlier = options.earlier(ArraysEncoding)
            names = np.unique(_as_text(target)).tolist()
            classes = earlier.classes if earlier and earlier.classes else names
            check_class_count(classes, options.task, holder)
            return classes
        if options.task is Task.VALUES or target.dtype.kind not in "fiub":
            return None
        if options.task is Task.BINARY:
            return ["0", "1"] if math.prod(row_shape) == 1 else None
        holds_weights = target.dtype.kind == "f" and row_shape
        return numbered_classes(row_shape[-1] - 1 if holds_weights else target.max(), holder)


@dataclass(frozen=True, kw_only=True)
class Arrays(ArraySource):
    """NumPy arrays, a field for each."""

    path: Path
    """An .npz file, or a folder of .npy files, which is read by memory map and may be larger than memory.
    Or a .jsonl or .parquet file of numbers and lists, which may differ in length."""
    validation: SplitFraction | OtherPath | None = None
    """A share of the rows, or `{path: ...}`."""
    padding: int | dict[str, int] | None = None
    """The value that stands for no token in `x`, or in each named field."""
    lengths: str | dict[str, str] | None = None
    """The field that says how long the rows of `x` are, or of each named field: by a number, or by a mask."""
    max_tokens: Count | None = None
    """The tokens that are kept of a row, and that the network is built for. Default: the longest row's."""
    buckets: Count | None = None
    """The most lengths that training batches are padded to, each of which is compiled. Default: 4."""

    @property
    def token_rule(self) -> TokenRule:
        return TokenRule(_by_field(self.padding), _by_field(self.lengths), self.max_tokens)

    def load(self, options: LoadOptions) -> Dataset:
        return self._dataset(*read_fields(self.path, self.target), str(self.path), self.validation, options)


@dataclass(frozen=True, kw_only=True)
class SyntheticField:
    """A made-up array."""

    shape: list[Count]
    """The whole array's shape. Its first axis counts the rows, or the batches if they are prebatched."""
    fill: Literal["normal", "uniform", "integers", "zeros", "ones"] | float = "normal"
    """A constant, or seeded draws: standard `normal`, `uniform` in 0..1, or `integers` below `high`."""
    high: Count | None = None
    """How many values `integers` draws from, such as the count of classes or of ids."""

    def make(self, name: str, seed: int) -> Array:
        # RandomState, because NumPy promises never to change its stream.
        generator = np.random.RandomState(
            [seed % 2**32, (seed >> 32) % 2**32, zlib.crc32(ascii(name).encode())]
        )
        match self.fill:
            case "normal":
                return generator.standard_normal(self.shape)
            case "uniform":
                return generator.random_sample(self.shape)
            case "integers":
                return generator.randint(0, self.high, self.shape, dtype=np.int64)
            case "zeros" | "ones":
                return np.full(self.shape, float(self.fill == "ones"))
        return np.full(self.shape, float(self.fill))


@dataclass(frozen=True, kw_only=True)
class Synthetic(ArraySource):
    """Made-up fields, for trying a network or timing it."""

    fields: dict[str, SyntheticField]
    """A shape and a fill for each field's name."""
    validation: SplitFraction | None = None
    """A share of the rows."""

    def check(self) -> None:
        if not self.fields:
            raise ArgumentError("fields", "needs at least one field")
        for name, field in self.fields.items():
            if not 1 <= len(field.shape) <= MOST_AXES:
                raise ArgumentError("fields", f"the shape of `{name}` needs from 1 to {MOST_AXES} axes")
            if (field.fill == "integers") != (field.high is not None):
                raise ArgumentError("fields", f"in `{name}`, `fill: integers` and `high` go together")
            if (field.high or 0) >= 2**63:
                raise ArgumentError("fields", f"in `{name}`, `high` must be below 2**63")

    def load(self, options: LoadOptions) -> Dataset:
        require_memory(8 * sum(math.prod(field.shape) for field in self.fields.values()), "`data.fields`")
        arrays = {name: field.make(name, options.seed) for name, field in self.fields.items()}
        return self._dataset(arrays, {}, "`data.fields`", self.validation, options)


@dataclass(frozen=True, kw_only=True)
class ArraysEncoding(Encoding, name="arrays"):
    """Checks new arrays against the training fields, and gives them the same dtypes."""

    keeps_whole_target: bool = False
    """Whether a target of whole numbers stays so, though it holds no classes."""
    token_rule: TokenRule = dataclasses.field(default_factory=TokenRule)

    def read(self, data: NewData) -> Rows:
        origin, (found, of_lists), notes = str(data.path), read_fields(data.path, self.target), list[str]()
        owners = {mask: name for name, mask in self.masks.items() if mask == f"{name}_mask"}
        arrays = {name: _require(found, name, origin) for name in (owners.get(n, n) for n in data.fields)}
        _check_lengths(arrays, origin)
        masks = self._masks_in(found, of_lists, arrays, origin)
        masks = self.token_rule.shortened(masks, origin, notes)
        prebatched = self.prebatched and all(
            array.ndim == 1 + len(self.fields[name].shape) for name, array in arrays.items()
        )
        rows = self.convert(_tokens(arrays, masks), origin, notes)
        for name, array in rows.fields.items():
            row_shape, trained = array.shape[1 + prebatched :], self.case_shape(name)
            if (row_shape, trained) == ((), (1,)):
                rows.fields[name] = array[..., np.newaxis]
            elif row_shape != trained:
                raise InputError(
                    f"{origin}: the rows of {quoted(name)} have the shape {list(row_shape)}, "
                    f"and in the training data {list(trained)}"
                )
        fields = with_padding(rows.fields, masks, self.masks, origin)
        return dataclasses.replace(rows, fields=fields, prebatched=prebatched)

    def _masks_in(self, found: Fields, of_lists: Masks, wanted: Collection[str], origin: str) -> Masks:
        """The real tokens of those wanted fields of new data that held sequences in training."""
        masks = self.token_rule.masks(found, of_lists, self.target, origin)
        for name in wanted:
            if name in self.masks and name not in masks:
                problem = "was lists in training, and nothing tells its padding here; give .jsonl or .parquet"
                raise InputError(f"{origin}: {quoted(name)} {problem}")
            if name not in self.masks and not np.all(of_lists.get(name, True)):
                raise InputError(
                    f"{origin}: the lists of {quoted(name)} differ in length, and in training did not"
                )
        return {name: masks[name] for name in wanted if name in self.masks}

    def read_validation(self, data: NewData) -> Rows:
        rows = self.read(data)
        if rows.prebatched != self.prebatched:
            raise InputError(f"{data.path}: must be prebatched, as the training data is")
        return rows

    def convert(self, arrays: Fields, origin: str, notes: list[str]) -> Rows:
        """Check each array, and give it the dtype and layout that the engine needs."""
        fields, new_classes = {}, list[str]()
        for name, array in arrays.items():
            if name == self.target and self.classes and array.dtype.kind in "US":
                words = _as_text(array).ravel().tolist()
                numbers, new_classes = numbered_as_trained(words, self.classes, origin, notes)
                fields[name] = numbers.reshape(array.shape)
            else:
                fields[name] = self._field(name, array, origin, notes)
        return Rows(fields, notes, new_classes=new_classes)

    def _field(self, name: str, array: Array, origin: str, notes: list[str]) -> Array:
        holder = f"{origin}: {quoted(name)}"
        if array.dtype.kind not in "fiub":
            raise InputError(f"{holder} has the dtype {array.dtype}, and a field must hold real numbers")
        if self._holds_labels_as_floats(name, array):
            _refuse_first(array, lambda part: ~np.isfinite(part) | (part != part.round()), holder, "a class")
            return np.ascontiguousarray(array, np.int64)
        if not (isinstance(array, np.memmap) and array.dtype in ENGINE_DTYPES and array.flags.c_contiguous):
            if isinstance(array, np.memmap):
                notes.append(f"Read {quoted(name)} into memory: its dtype or its order cannot be mapped.")
            with np.errstate(over="ignore"):
                array = np.ascontiguousarray(array, self._dtype_for(name, array.dtype))
        if array.dtype.kind == "f":
            _refuse_first(array, lambda part: ~np.isfinite(part), holder, f"a finite {array.dtype} number")
        return array

    def _holds_labels_as_floats(self, name: str, array: Array) -> bool:
        """Whether this is a float target of class numbers. One with an axis for the classes holds weights."""
        if name != self.target or self.task is not Task.CLASSES or array.dtype.kind != "f":
            return False
        return "int" in self.fields[name].dtype if self.fields else array.ndim == 1 + self.prebatched

    def _dtype_for(self, name: str, dtype: np.dtype[Any]) -> str:
        is_measured = name == self.target and self.task is Task.VALUES and not self.keeps_whole_target
        if dtype.kind == "f" or is_measured:
            return self.dtype
        return dtype.name if dtype.itemsize == 1 and dtype.kind != "i" and name != self.target else "int64"


def _by_field(value: Value | dict[str, Value] | None) -> dict[str, Value]:
    return value if isinstance(value, dict) else {} if value is None else {"x": value}


def read_fields(path: Path, target: str | None) -> tuple[Fields, Masks]:
    """A file's or a folder's fields, with the masks of those that came as lists."""
    return read_lists(path, target) if path.suffix.lower() in LIST_SUFFIXES else (read_arrays(path), {})


def _tokens(arrays: Fields, masks: Masks) -> Fields:
    """The arrays, with the tokens of those that hold sequences laid end to end, as if each were a row."""
    return arrays | {name: np.asarray(arrays[name][mask]) for name, mask in masks.items()}


def _fitting_longest_rows(dataset: Dataset, most: int | None) -> Dataset:
    """The dataset, with an encoding that has room for `most` tokens, or else for its longest row."""
    infos = dict(dataset.encoding.fields)
    for name in {*dataset.encoding.masks, *dataset.encoding.masks.values()}:
        longest = max(each.fields[name].shape[1] for each in (dataset.training, dataset.validation) if each)
        infos[name] = dataclasses.replace(infos[name], shape=(most or longest, *infos[name].shape[1:]))
    return dataclasses.replace(dataset, encoding=dataclasses.replace(dataset.encoding, fields=infos))


def _require(arrays: Fields, name: str, origin: str) -> Array:
    if name not in arrays:
        raise InputError(f"{origin}: has no field {quoted(name)}; {choices(name, arrays)}")
    return arrays[name]


def _check_lengths(arrays: Fields, origin: str) -> None:
    if not arrays:
        raise InputError(f"{origin}: holds no array of numbers")
    for name, array in arrays.items():
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{origin}: {quoted(name)} has the shape {list(array.shape)}, and holds no rows")
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{quoted(name)} has {len(array):,}" for name, array in arrays.items())
        raise InputError(f"{origin}: every field needs the same length on its first axis, but {lengths}")


def _refuse_first(array: Array, is_wrong: Callable[[Array], Mask], holder: str, expected: str) -> None:
    """Refuse the first wrong element. The array may be larger than memory, so it is scanned in pieces."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, SCAN_ELEMENTS):
        wrong = is_wrong(flat[start : start + SCAN_ELEMENTS])
        if wrong.any():
            position = start + int(wrong.argmax())
            index = [int(axis) for axis in np.unravel_index(position, array.shape)]
            raise InputError(f"{holder} holds {flat[position]} at index {index}, which is not {expected}")


def _as_text(array: Array) -> Array:
    return np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
