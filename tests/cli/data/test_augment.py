import numpy as np
import pytest

from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor
from lockgrad_cli.data.augment import Color, Crop, Erase, Flip, ResizedCrop, augment
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    column,
    linear,
    refusal,
    run,
    sets,
    trainer,
    write_job,
)
from tests.ranks import assert_close_runs, on

PICTURES = np.random.default_rng(0).uniform(0.1, 1, (200, 3, 6, 7)).astype(np.float32)
EVERY_KIND = ["flip", {"type": "crop", "padding": 2}, "resized_crop", "color", "erase"]


def changed(augmentation, step=1, **fields):
    with keyed(0, step):
        results = augment([augmentation], {name: Tensor(each) for name, each in fields.items()})
    return [each.numpy() for each in results.values()]


@pytest.mark.parametrize(("direction", "axis"), [("horizontal", 3), ("vertical", 2)])
def test_a_flip_mirrors_its_share_of_the_pictures_anew_at_each_step(direction, axis):
    flip = Flip(direction=direction, p=0.25)
    [x], [later] = changed(flip, x=PICTURES), changed(flip, step=2, x=PICTURES)
    kept, mirrored = ((x == each).all(axis=(1, 2, 3)) for each in (PICTURES, np.flip(PICTURES, axis)))
    assert (kept ^ mirrored).all()
    assert 30 < mirrored.sum() < 70
    assert (x != later).any()


@pytest.mark.parametrize(("mode", "filling"), [(None, "constant"), ("reflect", "reflect")])
def test_a_crop_is_a_piece_of_the_padded_picture_from_any_place(mode, filling):
    [x] = changed(Crop(padding=1, mode=mode), x=PICTURES)
    padded = np.pad(PICTURES, [(0, 0), (0, 0), (1, 1), (1, 1)], filling)
    places = np.array([(padded[..., i : i + 6, j : j + 7] == x).all((1, 2, 3)) for i, j in np.ndindex(3, 3)])
    assert (places.sum(0) == 1).all()
    assert places.sum(1).min() > 10


def test_a_resized_crop_shows_a_box_of_the_given_area_and_shape():
    ramps = np.tile(np.indices((32, 32), np.float32), (50, 1, 1, 1))
    [x] = changed(ResizedCrop(scale=(0.2, 0.5), ratio=(1, 2)), x=ramps)
    height, width = x[:, 0, 17, 0] - x[:, 0, 16, 0], x[:, 1, 0, 17] - x[:, 1, 0, 16]
    for values, least, most in ((height * width, 0.2, 0.5), (width / height, 1, 2)):
        assert least < values.min() < 1.2 * least < 0.8 * most < values.max() < most


def test_erasing_fills_one_box_in_every_channel():
    [x] = changed(Erase(scale=(0.25, 0.25), ratio=(1, 1), value=-1), x=np.ones((100, 2, 8, 8), np.float32))
    erased = x == -1
    assert set(erased.sum((1, 2, 3))) == {0, 2 * 16}
    assert set(erased.any(2).sum((1, 2))) == {0, 2 * 4}
    assert (x[~erased] == 1).all()


@pytest.mark.parametrize("kind", ["brightness", "contrast", "saturation"])
def test_each_part_of_color_scales_a_distance_by_one_factor_for_each_picture(kind):
    [x] = changed(Color(**{"brightness": 0, "contrast": 0, "saturation": 0, kind: 0.5}), x=PICTURES)
    grey = np.einsum("nchw,c->nhw", PICTURES, [0.299, 0.587, 0.114])[:, None]
    origin = {"brightness": 0, "contrast": grey.mean((2, 3), keepdims=True), "saturation": grey}[kind]
    before, after = PICTURES - origin, x - origin
    factors = (before * after).sum((1, 2, 3), keepdims=True) / (before**2).sum((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(after, factors * before, atol=1e-6)
    assert 0.5 < factors.min() < 0.6 < 1.4 < factors.max() < 1.5


@pytest.mark.parametrize("augmentation", [Flip(), Crop(padding=2), ResizedCrop()])
def test_labels_move_with_their_pixels_and_stay_whole(augmentation):
    labels = np.tile(10 + 10 * np.arange(7), (20, 6, 1))
    x, y, other = changed(augmentation, x=labels[:, None].astype(np.uint8), y=labels, other=labels[:, 0])
    assert (x.dtype, y.dtype) == (np.uint8, np.int64)
    assert set(y.ravel()) <= set(labels.ravel())
    assert np.abs(x[:, 0] - y).max() <= 5
    assert (y != labels).any()
    np.testing.assert_array_equal(other, labels[:, 0])


def picture_job(folder, **arrays):
    arrays = {"x": PICTURES[:22], "y": PICTURES[:22, 0, 0, 0]} | arrays
    layers = ["flatten", {"type": "dropout", "p": 0.2}, linear(1)]
    data = {"augment": EVERY_KIND, "validation": 6 / 22}
    return write_job(folder, arrays, layers=layers, data=data, dtype="float64", train={"steps": 3})


def test_only_training_is_augmented(tmp_path):
    job = picture_job(tmp_path)
    augmented = run(job, "optimizer.learning_rate=0")
    plain = run(job, "optimizer.learning_rate=0", "data.augment=[]", out="plain")
    assert column(augmented, "val_loss") == column(plain, "val_loss")
    assert not set(column(augmented, "loss")) & set(column(plain, "loss"))


def test_a_row_changes_alike_under_accumulation_and_after_a_resume(tmp_path):
    job = picture_job(tmp_path)
    whole = run(job, out="whole")
    assert_close_weights(run(job, "data.batch_size=4", "train.accumulate=2", out="parts"), whole)
    trainer("resume", resumed := run(job, "train.steps=2"), *sets("train.steps=3"))
    assert_same_run(resumed, whole)


@pytest.mark.slow
def test_a_row_changes_alike_in_every_mode_and_on_any_ranks(tmp_path):
    job = picture_job(tmp_path)
    trainer("compare", "mode=eager", "mode=static", job, *sets("dtype=float32"))
    assert_close_runs(run(job, on(2), "mode=static", out="ranks"), run(job))


@pytest.mark.gpu
def test_a_row_changes_alike_on_a_gpu(tmp_path):
    job = picture_job(tmp_path)
    assert_close_runs(run(job, "device=cuda", "mode=static", out="gpu"), run(job))


@pytest.mark.parametrize(
    ("arrays", "override", "said"),
    [
        ({"x": PICTURES[:22, 0, 0]}, "seed=0", "a row of `x` is [7]"),
        ({"x": PICTURES[:22].transpose(0, 2, 3, 1)}, "seed=0", "a row of `x` is [6, 7, 3]"),
        ({"y": PICTURES[:22, 0].reshape(22, 42)}, "network.layers.2.out=42", "cannot move `y`"),
        ({}, "data.augment.1.padding=6", "data.augment.1.padding: must be less"),
        ({}, "data.augment=[{type: erase, scale: [0.5, 0.1]}]", "0.5 is above 0.1"),
    ],
)
def test_what_cannot_be_augmented_is_refused(tmp_path, arrays, override, said):
    assert said in " ".join(refusal(picture_job(tmp_path, **arrays), override).split())
