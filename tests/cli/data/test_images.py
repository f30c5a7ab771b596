import numpy as np
import pytest
from PIL import ExifTags, Image

from lockgrad_cli.data import Images, LoadOptions
from lockgrad_cli.data.encoding import NEW_CLASS
from lockgrad_cli.data.source import OtherPath
from lockgrad_cli.errors import InputError
from tests.data_files import CLASSES, read_new, save_picture
from tests.systems import link


@pytest.fixture
def pets(tmp_path):
    save_picture(tmp_path / "pets/cat/a.png", "red")
    save_picture(tmp_path / "pets/dog/b.png", "blue")
    return tmp_path / "pets"


def colours(fields):
    return (fields["x"][:].mean(axis=(2, 3)) * 255).round()


def test_mixed_sizes_formats_and_modes_become_one_array(tmp_path):
    save_picture(tmp_path / "10/a.JPG", (200, 30, 30), (90, 40))
    save_picture(tmp_path / "10/b.bmp", 100, (3, 3), "L")
    save_picture(tmp_path / "10/c.gif", (0, 255, 0))
    save_picture(tmp_path / "9/a.png", (0, 0, 0, 0), mode="RGBA")
    save_picture(tmp_path / "9/b.png", 257 * 50, mode="I;16")
    save_picture(tmp_path / "9/deeper/c.tiff", (255, 0, 255, 0), mode="CMYK")
    dataset = Images(path=tmp_path, size=[8, 5]).load(CLASSES)
    fields = dataset.training.fields
    assert (fields["x"].shape, fields["x"].dtype) == ((6, 3, 8, 5), np.float32)
    expected = [[200, 30, 30], [100] * 3, [0, 255, 0], [255] * 3, [50] * 3, [0, 255, 0]]
    np.testing.assert_allclose(colours(fields), expected, atol=2)
    assert (dataset.encoding.classes, fields["y"].tolist()) == (["9", "10"], [1, 1, 1, 0, 0, 0])


@pytest.mark.parametrize(("sizes", "shape"), [([(6, 4), (6, 4)], (1, 4, 6)), ([(6, 4), (5, 5)], (1, 64, 64))])
def test_the_default_shape_follows_the_pictures(tmp_path, sizes, shape):
    for number, size in enumerate(sizes):
        save_picture(tmp_path / f"{number}/a.png", 7, size, "L")
    assert Images(path=tmp_path).load(CLASSES).encoding.fields["x"].shape == shape


def test_a_picture_is_turned_as_its_exif_data_says(tmp_path):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    dataset = Images(path=tmp_path).load(LoadOptions())
    np.testing.assert_array_equal((dataset.training.fields["x"][0, 0] * 255).round(), upright)
    assert dataset.encoding.target is None


def test_a_link_that_leads_back_up_is_not_followed(pets):
    link(pets / "dog/loop", pets)
    assert len(Images(path=pets).load(CLASSES).training) == 2


def test_stray_files_are_skipped_with_a_note(pets):
    for name in ("cat/Thumbs.db", "README.txt", "cat/._a.png", ".DS_Store"):
        (pets / name).write_text("no picture")
    save_picture(pets / "cover.png", "white")
    dataset = Images(path=pets).load(CLASSES)
    assert len(dataset.training) == 2
    assert dataset.notes == [
        "Skipped 2 stray files: `README.txt`, `cat/Thumbs.db`.",
        "Skipped 1 picture in no class's folder: `cover.png`.",
    ]


@pytest.mark.parametrize("kept", [0, 20, 50])
def test_a_broken_picture_is_named(pets, kept):
    path = pets / "dog/b.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"dog.b\.png: the picture is broken"):
        Images(path=pets, size=4).load(CLASSES)


def test_new_pictures_need_no_class_folders(pets, tmp_path):
    dataset = Images(path=pets).load(CLASSES)
    path = save_picture(tmp_path / "new/z.png", 60, (30, 30), "L")
    for rows in (read_new(dataset, path), read_new(dataset, path.parent)):
        assert (rows.names, rows.fields["x"].shape) == (["z.png"], (1, 3, 4, 6))
        assert colours(rows.fields).tolist() == [[60, 60, 60]]
    with pytest.raises(InputError, match="a folder for each class"):
        read_new(dataset, path.parent, labelled=True)


def test_a_validation_folder_keeps_the_training_classes(pets, tmp_path):
    source = Images(path=pets, validation=OtherPath(path=tmp_path / "other"))
    save_picture(tmp_path / "other/dog/a.png", "blue")
    assert source.load(CLASSES).validation.fields["y"].tolist() == [1]
    for name in ("Cat", "dogs"):
        save_picture(tmp_path / f"other/{name}/a.png", "blue")
    dataset = source.load(CLASSES)
    assert dataset.validation.fields["y"].tolist() == [0, 1, NEW_CLASS]
    assert dataset.notes[0].endswith("as wrong: the training data has no class `dogs`.")


def test_a_folder_with_none_of_the_training_classes_is_refused(pets, tmp_path):
    save_picture(tmp_path / "other/dogs/a.png", "blue")
    with pytest.raises(InputError, match="no class `dogs`; its classes are `cat`, `dog`"):
        read_new(Images(path=pets).load(CLASSES), tmp_path / "other", labelled=True)


def test_a_size_that_cannot_fit_is_refused(pets):
    with pytest.raises(InputError, match=r"PB of memory.*lower `data.size`"):
        Images(path=pets, size=10**7).load(CLASSES)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("mode", ["L", "RGB", "F"])
def test_a_turned_tiff_keeps_its_upright_size_and_pixels(tmp_path, mode, compression):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).convert(mode).save(
        tmp_path / "a.tif", exif=exif, compression=compression
    )
    pixels = Images(path=tmp_path).load(LoadOptions()).training.fields["x"]
    np.testing.assert_array_equal((pixels[0, 0] * 255).round(), upright)


def save_greys(folder, dtype, *pictures):
    """Each picture is one row of values."""
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(pictures):
        Image.fromarray(np.array([values], dtype)).save(folder / f"{number}.tif")
    return folder


@pytest.mark.parametrize(
    ("dtype", "pictures", "expected"),
    [
        ("int32", [[0, 100], [50, 1000]], [[0, 0.1], [0.05, 1]]),
        ("int32", [[0, 10**6], [0, 4 * 10**6]], [[0, 0.25], [0, 1]]),
        ("int32", [[-1000, 0], [1000, 3000]], [[0, 0.25], [0.5, 1]]),
        ("int32", [[0, 51], [0, 102]], [[0, 0.2], [0, 0.4]]),
        ("uint16", [[1, 2], [0, 4000]], [[1 / 4000, 2 / 4000], [0, 1]]),
        ("uint16", [[0, 13107], [0, 52428]], [[0, 0.2], [0, 0.8]]),
        ("float32", [[0, 0.5], [0, 2]], [[0, 0.25], [0, 1]]),
        ("float32", [[0, 0.25], [0, 0.5]], [[0, 0.25], [0, 0.5]]),
        ("float32", [[290, 295], [300, 310]], [[0, 0.25], [0.5, 1]]),
        ("float32", [[np.nan, 1e-3], [np.inf, 2e-3]], [[0, 0.5], [1, 1]]),
        ("float32", [[0, 0], [0, 0]], [[0, 0], [0, 0]]),
    ],
)
def test_deep_grey_pictures_share_one_range(tmp_path, dtype, pictures, expected):
    dataset = Images(path=save_greys(tmp_path, dtype, *pictures)).load(LoadOptions())
    np.testing.assert_allclose(dataset.training.fields["x"][:, 0, 0], expected, rtol=1e-6)
    assert dataset.notes == []


def test_new_pictures_take_the_range_of_training(tmp_path):
    source = Images(path=save_greys(tmp_path / "old", "float32", [0, 2000]), size=[1, 2], channels=3)
    rows = read_new(
        source.load(LoadOptions()), save_greys(tmp_path / "new", "float32", [0.5, 500], [0, 3000])
    )
    np.testing.assert_allclose(rows.fields["x"][:, 2, 0], [[0.00025, 0.25], [0, 1]], rtol=1e-6)
    assert rows.notes == ["Clipped 1 picture to training's range of 0 to 2000: `1.tif`."]


def test_deep_pictures_after_training_on_8_bits_share_a_range_too(tmp_path):
    dataset = Images(path=save_greys(tmp_path / "old", "uint8", [0, 200])).load(LoadOptions())
    rows = read_new(dataset, save_greys(tmp_path / "new", "int32", [0, 1], [51, 204]))
    np.testing.assert_allclose(rows.fields["x"][:, 0, 0], [[0, 1 / 255], [0.2, 0.8]], rtol=1e-6)
    assert rows.notes[0].startswith("Took 0 as black and 255 as white in 2 pictures")


@pytest.mark.parametrize("keys", [{}, {"size": 4, "channels": 3}])
def test_all_broken_pictures_are_named_at_once(pets, keys):
    (pets / "cat/empty.png").touch()
    (pets / "cat/page.jpg").write_text("<html>")
    (pets / "dog/short.png").write_bytes((pets / "dog/b.png").read_bytes()[:50])
    with pytest.raises(InputError, match=r"(?s)3 pictures cannot be read.*empty\.png.*page\.jpg.*short\.png"):
        Images(path=pets, **keys).load(CLASSES)
