import json

import numpy as np
import pytest
from PIL import Image

from lockgrad_cli.data import Images, LoadOptions, Task
from lockgrad_cli.data.model_files import PREPROCESSOR, ModelFiles
from lockgrad_cli.data.preparation import Resizing, resizing_of
from lockgrad_cli.errors import InputError
from tests.data_files import save_picture

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def files_of(model_type, **keys):
    return ModelFiles(
        "m", None, {"config.json": json.dumps({"model_type": model_type}), PREPROCESSOR: json.dumps(keys)}
    )


@pytest.mark.parametrize(
    ("model_type", "keys", "expected"),
    [
        ("resnet", {"size": 224, "crop_pct": 0.875}, Resizing((224, 224), BICUBIC, 256)),
        ("resnet", {"size": {"shortest_edge": 384}}, Resizing((384, 384), BICUBIC)),
        (
            "resnet",
            {"size": 32, "feature_extractor_type": "ViTFeatureExtractor"},
            Resizing((32, 32), BILINEAR),
        ),
        ("vit", {}, Resizing((224, 224), BILINEAR)),
        ("vit", {"size": {"height": 8, "width": 4}, "resample": 3}, Resizing((8, 4), BICUBIC)),
    ],
)
def test_old_and_new_spellings_and_the_defaults(model_type, keys, expected):
    assert resizing_of(files_of(model_type, **keys)) == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"do_resize": False},
        {"do_center_crop": True},
        {"image_processor_type": "BitImageProcessor"},
        {"resample": 9},
        {"size": {"shortest_edge": 8}},
        {"size": {"height": 0, "width": 4}},
    ],
)
def test_other_preparations_are_refused_by_name(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        resizing_of(files_of("vit", **keys))


def test_of_a_long_strip_only_the_middle_is_scaled():
    strip = np.zeros((1, 300_000), np.uint8)
    strip[:, 149_990:150_010] = 200
    cropped = Resizing((224, 224), BICUBIC, 256)(Image.fromarray(strip))
    np.testing.assert_array_equal(cropped, np.full((224, 224), 200))


@pytest.mark.parametrize("in_memory", [True, False])
def test_grey_pictures_become_three_channels_of_bytes(in_memory, tmp_path):
    save_picture(tmp_path / "a/0.png", 51, mode="L")
    save_picture(tmp_path / "b/1.png", 102, mode="L")
    options = LoadOptions(task=Task.CLASSES, pretrained=files_of("resnet", size=4))
    x = Images(path=tmp_path, in_memory=in_memory).load(options).training.fields["x"]
    assert (x.levels.dtype, x.shape) == (np.uint8, (2, 3, 4, 4))
    np.testing.assert_allclose(x[:].mean(axis=(2, 3)), [[0.2] * 3, [0.4] * 3], rtol=1e-6)
