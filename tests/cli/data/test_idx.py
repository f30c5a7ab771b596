import gzip

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad_cli.data import Idx
from lockgrad_cli.data.idx import IdxFiles
from lockgrad_cli.errors import InputError
from tests.data_files import CLASSES, damaged, idx_bytes, read_new, written

PIXELS = (np.arange(24, dtype=np.uint8) * 11).reshape(4, 2, 3)
IMAGES, LABELS = idx_bytes(PIXELS), idx_bytes(np.array([2, 0, 1, 2], np.uint8))


def load(folder, images=IMAGES, labels=LABELS, **keys):
    return Idx(
        images=written(folder, images, "images"), labels=written(folder, labels, "labels"), **keys
    ).load(CLASSES)


@pytest.mark.parametrize("images", [IMAGES, gzip.compress(IMAGES), idx_bytes(PIXELS.astype(">i4"), 0x0C)])
def test_pictures_are_scaled_to_one(tmp_path, images):
    dataset = load(tmp_path, images)
    expected = PIXELS[:, None].astype(np.float32) / 255
    np.testing.assert_array_equal(dataset.training.fields["x"], expected, strict=True)
    assert dataset.training.fields["y"].tolist() == [2, 0, 1, 2]
    assert dataset.encoding.output_width == 3


def test_other_files_are_read_alike(tmp_path):
    other = IdxFiles(
        images=written(tmp_path, idx_bytes(PIXELS[:1]), "other-images"),
        labels=written(tmp_path, idx_bytes(np.ones(1, np.uint8)), "other-labels"),
    )
    dataset = load(tmp_path, validation=other)
    assert dataset.validation.fields["y"].tolist() == [1]
    np.testing.assert_array_equal(
        read_new(dataset, other.images).fields["x"], dataset.training.fields["x"][:1]
    )
    with pytest.raises(InputError, match="--labels"):
        read_new(dataset, other.images, labelled=True)
    with pytest.raises(InputError, match=r"are \[1, 3, 2\], and the training pictures \[1, 2, 3\]"):
        read_new(dataset, written(tmp_path, idx_bytes(PIXELS.reshape(4, 3, 2)), "turned"))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES[:-1], LABELS, "is cut short at 23 bytes"),
        (IMAGES[:9], LABELS, "cut short within its header"),
        (IMAGES + b"\0", LABELS, "is too long"),
        (gzip.compress(IMAGES)[:-12], LABELS, "gzip file is damaged or cut short"),
        (IMAGES[:4] + b"\xff" * 12, LABELS, "the shape in its header"),
        (b"<html>Not found</html>", LABELS, "is not an IDX file"),
        (b"", LABELS, "is not an IDX file"),
        (LABELS, IMAGES, r"pictures are \[count, height, width\]"),
        (IMAGES, idx_bytes(np.zeros(3, np.uint8)), "3 labels for the 4 pictures"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, images, labels, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, images, labels)


@settings(max_examples=150)
@given(
    images=damaged(IMAGES, [b"\x0d", b"\x0e"]) | damaged(gzip.compress(IMAGES, mtime=0)),
    labels=damaged(LABELS),
)
def test_damaged_files_load_or_are_refused(tmp_path_factory, images, labels):
    folder = tmp_path_factory.getbasetemp()
    for files in ((images, LABELS), (IMAGES, labels)):
        try:
            fields = load(folder, *files).training.fields
        except InputError as error:
            assert str(folder) in str(error)
        else:
            assert len(fields["x"]) == len(fields["y"])
            assert 0 <= fields["x"][:].min() <= fields["x"][:].max() <= 1


def test_a_label_that_training_lacks_is_a_new_class(tmp_path):
    images = written(tmp_path, idx_bytes(np.zeros((2, 2, 2), np.uint8)), "images")
    old, new = (written(tmp_path, idx_bytes(np.uint8([0, last])), f"labels-{last}") for last in (1, 7))
    rows = read_new(Idx(images=images, labels=old).load(CLASSES), images, labelled=True, labels=new)
    assert (rows.fields["y"].tolist(), rows.new_classes) == ([0, -1], ["7"])
