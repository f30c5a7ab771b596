import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import Arrays, LoadOptions, Synthetic, Task
from lockgrad_cli.data.arrays import SyntheticField
from lockgrad_cli.data.source import OtherPath
from lockgrad_cli.errors import InputError
from tests.data_files import CLASSES, damaged, read_new, written

X = np.arange(20.0).reshape(10, 2)
LABELS = np.arange(10, dtype=np.int32) % 3


def saved(folder, name="data.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def npz_bytes(save):
    content = io.BytesIO()
    save(content, x=X, y=LABELS)
    return content.getvalue()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fields_take_the_jobs_dtype_and_c_order(tmp_path, dtype):
    path = saved(tmp_path, x=np.asfortranarray(X).astype(">f8"), y=LABELS)
    dataset = Arrays(path=path, target="y").load(LoadOptions(task=Task.CLASSES, dtype=dtype))
    fields = dataset.training.fields
    np.testing.assert_array_equal(fields["x"], X.astype(dtype), strict=True)
    np.testing.assert_array_equal(fields["y"], LABELS.astype(np.int64), strict=True)
    assert fields["x"].flags.c_contiguous


@pytest.mark.parametrize(
    ("task", "target", "dtype", "width"),
    [
        (Task.CLASSES, LABELS, "int64", 3),
        (Task.CLASSES, LABELS.astype(float), "int64", 3),
        (Task.CLASSES, np.ones((10, 5)), "float32", 5),
        (Task.BINARY, LABELS > 0, "int64", 1),
        (Task.BINARY, np.ones((10, 4)), "float32", 4),
        (Task.VALUES, LABELS, "float32", 1),
        (Task.VALUES, np.ones((10, 6)), "float32", 6),
    ],
)
def test_the_loss_decides_what_the_target_holds(tmp_path, task, target, dtype, width):
    dataset = Arrays(path=saved(tmp_path, x=X, y=target), target="y").load(LoadOptions(task=task))
    assert (dataset.training.fields["y"].dtype, dataset.encoding.output_width) == (dtype, width)


def test_a_target_of_words_holds_classes_and_other_text_is_left_out(tmp_path):
    path = saved(tmp_path, x=X[:3], y=["dog", "cat", "dog"], about=["made in 2024"])
    dataset = Arrays(path=path, target="y").load(CLASSES)
    assert dataset.encoding.classes == ["cat", "dog"]
    assert dataset.training.fields["y"].tolist() == [1, 0, 1]
    assert dataset.notes == ["Left out `about`: it holds text."]


def test_prebatched_fields_may_have_any_shapes_and_keep_their_order(tmp_path):
    source = Arrays(
        path=saved(tmp_path, x=np.ones((3, 16, 4)), y=np.ones((3, 8, 8))), target="y", prebatched=True
    )
    dataset = source.load(LoadOptions())
    assert (len(dataset.training), dataset.encoding.output_width, source.shuffle) == (3, 8, False)
    rows = read_new(dataset, saved(tmp_path, "rows.npz", x=np.ones((5, 4))))
    assert (rows.prebatched, read_new(dataset, source.path).prebatched) == (False, True)


def test_a_folder_is_mapped_and_its_validation_share_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", LABELS)
    np.save(tmp_path / "half.npy", X.astype(np.float16))
    (tmp_path / "._x.npy").write_bytes(b"what macOS leaves")
    dataset = Arrays(path=tmp_path, target="y", validation=0.3).load(CLASSES)
    for name, dtype in (("x", "float64"), ("y", "int32")):
        field = dataset.training.fields[name]
        assert isinstance(field, np.memmap)
        assert field.dtype == dtype
        assert dataset.validation.fields[name] is field
    assert dataset.notes == ["Read `half` into memory: its dtype or its order cannot be mapped."]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{"a": 1}] * 10), "y": LABELS}, "array `x` holds pickled Python objects"),
        ({"x": np.where(X == 7, np.nan, X), "y": LABELS}, r"`x` holds nan at index \[3, 1\]"),
        ({"x": np.where(X == 2, 1e300, X), "y": LABELS}, r"at index \[1, 0\], which is not a finite float32"),
        ({"x": X[:9], "y": LABELS}, "`x` has 9, `y` has 10"),
        ({"x": X[:0], "y": LABELS[:0]}, "holds no rows"),
        ({"x": 1.0, "y": LABELS}, "holds no rows"),
        ({"x": X * 1j, "y": LABELS}, "must hold real numbers"),
        ({"x": X, "label": LABELS}, "has no field `y`; it has `x`, `label`"),
        ({"x": X, "y": LABELS + 0.5}, "0.5 at index .0., which is not a class"),
        ({"x": X, "y": LABELS.astype(np.int64) << 40}, "classes are numbered from 0"),
        ({}, "holds no .npy arrays"),
    ],
)
def test_refusals(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        Arrays(path=saved(tmp_path, **arrays), target="y").load(CLASSES)


def test_a_header_that_promises_too_much_allocates_nothing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for path in (tmp_path / "data.npz", written(tmp_path, header.getvalue(), "x.npy")):
        with pytest.raises(InputError, match="promises 800,000,000,000,000 bytes"):
            Arrays(path=path).load(LoadOptions())


def test_validation_data_must_match_the_training_data(tmp_path):
    path = saved(tmp_path, x=X, y=LABELS)
    other = OtherPath(path=saved(tmp_path, "other.npz", x=X[:4] + 1, y=LABELS[:4], unused=[1]))
    held_out = Arrays(path=path, target="y", validation=other).load(CLASSES).validation
    np.testing.assert_array_equal(held_out.fields["x"][held_out.rows], X[:4] + 1)
    saved(tmp_path, "other.npz", x=np.ones((4, 3)), y=LABELS[:4])
    with pytest.raises(InputError, match=r"shape \[3\], and in the training data \[2\]"):
        Arrays(path=path, target="y", validation=other).load(CLASSES)


@settings(max_examples=150)
@given(content=damaged(npz_bytes(np.savez)) | damaged(npz_bytes(np.savez_compressed)))
def test_a_damaged_archive_loads_rightly_or_is_refused(tmp_path_factory, content):
    path = written(tmp_path_factory.getbasetemp(), content, "damaged.npz")
    try:
        dataset = Arrays(path=path, target="y").load(CLASSES)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert dataset.training.fields["y"].tolist() == LABELS.tolist()


def made(seed=0, **fields):
    source = Synthetic(fields={name: SyntheticField(**keys) for name, keys in fields.items()})
    return source.load(LoadOptions(seed=seed)).training.fields


def test_fills():
    fields = made(
        ones={"shape": [500, 2], "fill": "ones"},
        half={"shape": [500], "fill": 0.5},
        normal={"shape": [500, 8]},
        uniform={"shape": [500], "fill": "uniform"},
        ids={"shape": [500], "fill": "integers", "high": 3},
    )
    np.testing.assert_array_equal(fields["ones"], np.ones((500, 2), np.float32), strict=True)
    assert set(fields["half"]) == {0.5}
    assert fields["normal"].std() == pytest.approx(1, abs=0.05)
    assert 0 <= fields["uniform"].min() < fields["uniform"].max() < 1
    assert (set(fields["ids"]), fields["ids"].dtype) == ({0, 1, 2}, np.int64)


def test_draws_depend_on_the_seed_and_the_name_alone():
    field = {"shape": [4]}
    both = made(a=field, b=field)
    assert both["b"].tolist() == made(b=field)["b"].tolist() != both["a"].tolist()
    assert both["b"].tolist() != made(seed=1, b=field)["b"].tolist()


def test_refusals_of_synthetic_fields():
    with pytest.raises(InputError, match="EB of memory"):
        made(x={"shape": [10**9, 10**9]})
    with pytest.raises(ArgumentError, match="`high` go together"):
        made(x={"shape": [3], "fill": "integers"})
    with pytest.raises(InputError, match="same length"):
        made(x={"shape": [3]}, y={"shape": [4]})
