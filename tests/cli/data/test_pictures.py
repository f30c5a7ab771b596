import threading
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from lockgrad_cli.data import Images, LoadOptions, Task
from lockgrad_cli.data.image_files import PictureFiles
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import Limit
from tests.jobs import assert_same_run, linear, run, sets, trainer, training_of, write_job
from tests.ranks import assert_close_runs, on


def write_pictures(folder, count=23, side=5, dtype=np.uint8):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, side, side), dtype)
    for number, picture in enumerate(pixels):
        (place := folder / "pictures" / "ab"[2 * number >= count]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(place / f"{number:03}.png")
    return pixels


def folder_job(folder):
    data = {"type": "images", "path": "pictures", "batch_size": 4, "validation": 0.3, "augment": ["flip"]}
    job = write_job(folder, layers=["flatten", linear("auto")], loss="cross_entropy", data=data)
    job.write_text(job.read_text().replace('"target": "y", ', ""))
    return job


@pytest.mark.parametrize(("dtype", "bytes_each"), [(np.uint8, 1), (np.uint16, 4)])
@pytest.mark.parametrize("in_memory", [True, False])
def test_pictures_are_held_in_no_more_bytes_than_their_precision_needs(
    tmp_path, dtype, bytes_each, in_memory
):
    pixels = write_pictures(tmp_path, dtype=dtype)
    source = Images(path=tmp_path / "pictures", in_memory=in_memory)
    x = source.load(LoadOptions(task=Task.CLASSES)).training.fields["x"]
    assert (x.levels.dtype.itemsize, isinstance(x.levels, np.ndarray)) == (bytes_each, in_memory)
    np.testing.assert_allclose(x[:][:, 0], pixels / np.iinfo(dtype).max, rtol=1e-6)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_pictures_left_in_their_files_train_and_resume_as_held_ones_do(tmp_path, accumulate):
    write_pictures(tmp_path)
    job, steps = folder_job(tmp_path), f"train.accumulate={accumulate}"
    held = run(job, steps, out="held")
    assert_same_run(run(job, steps, "data.in_memory=false", out="files"), held)
    trainer(
        "resume", resumed := run(job, steps, "train.steps=4"), *sets("train.steps=6", "data.in_memory=false")
    )
    assert_same_run(resumed, held)


@pytest.mark.slow
def test_pictures_left_in_their_files_train_compiled_on_two_ranks(tmp_path):
    write_pictures(tmp_path)
    job = folder_job(tmp_path)
    ranks = run(job, "dtype=float64", "data.in_memory=false", "mode=static", on(2), out="ranks")
    assert_close_runs(ranks, run(job, "dtype=float64"))


@pytest.mark.gpu
@pytest.mark.parametrize("in_memory", ["true", "false"])
def test_pictures_reach_a_gpu_as_bytes(tmp_path, in_memory):
    write_pictures(tmp_path)
    job, keys = folder_job(tmp_path), ("dtype=float64", f"data.in_memory={in_memory}")
    assert_close_runs(run(job, *keys, "device=cuda", "mode=static", out="gpu"), run(job, *keys))


def test_a_folder_too_large_to_hold_is_decoded_beside_the_step_in_bounded_memory(tmp_path, monkeypatch):
    pixels = write_pictures(tmp_path, count=300, side=64)
    monkeypatch.setattr("lockgrad_cli.data.images.memory_limit", lambda: Limit(pixels.nbytes, ""))
    training = training_of(folder_job(tmp_path))
    training.advance(1)
    decode, threads = PictureFiles.__getitem__, set()

    def spy(files, rows):
        threads.add(threading.current_thread())
        return decode(files, rows)

    monkeypatch.setattr(PictureFiles, "__getitem__", spy)
    tracemalloc.start()
    training.advance(training.steps_per_epoch - 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.7 * pixels.nbytes
    assert threads
    assert threading.current_thread() not in threads


def test_a_file_that_goes_missing_in_a_run_is_named(tmp_path):
    write_pictures(tmp_path)
    training = training_of(folder_job(tmp_path), "data.in_memory=false", "data.validation=null")
    (tmp_path / "pictures/a/003.png").unlink()
    with pytest.raises(InputError, match=r"003\.png: the picture is broken"):
        training.advance(training.steps_per_epoch)
