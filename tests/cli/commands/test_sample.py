import numpy as np
import pytest
from PIL import Image

from tests.jobs import linear, run, trainer, weights_of, write_gan, write_job
from tests.trained_runs import (
    moved_run,
    printed,
    printed_json,
    records,
    shop_columns,
    write_config,
    write_table,
)


def write_text_job(folder):
    (folder / "text.txt").write_text("abcdé\n" * 40, encoding="utf-8")
    layers = [
        {"type": "embedding", "dim": 8},
        "positions",
        {"type": "attention", "causal": True},
        linear("auto"),
    ]
    layers[2] = {"type": "residual", "layers": [layers[2]]}
    return write_config(folder, {"type": "text", "path": "text.txt", "context": 5}, {"layers": layers})


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    return moved_run(write_text_job, tmp_path_factory.mktemp("text"))


def sample(folder, *options):
    return printed("sample", folder, *options)[0]


def values(text):
    return np.array([list(map(float, row.values())) for row in records(text)])


def test_a_gans_rows_are_its_generators_image_of_normal_noise(tmp_path):
    folder = moved_run(lambda place: write_gan(place, generator=[linear(3, name="g")]), tmp_path)
    samples, weights = values(sample(folder, "--count", 4001)), weights_of(folder)
    assert samples.shape == (4001, 3)
    noise = (samples - weights["g.bias"]) @ np.linalg.pinv(weights["g.weight"])
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(2), atol=0.09)
    assert len(np.unique(samples, axis=0)) == 4001


def test_the_seed_fixes_the_samples(tmp_path):
    folder = run(write_gan(tmp_path))
    assert sample(folder) == sample(folder, "--seed", 0) != sample(folder, "--seed", 1)


def test_a_tables_samples_have_its_columns_and_units(tmp_path):
    write_table(tmp_path / "train.csv", shop_columns(40))
    parts = {"generator": {"layers": [linear("auto")]}, "discriminator": {"layers": [linear("auto")]}}
    data = {"type": "table", "path": "train.csv", "features": ["colour", "price"]}
    job = write_config(tmp_path, data, {"type": "gan", **parts}, loss=None, train={"steps": 1})
    rows = records(sample(run(job)))
    assert {row["colour"] for row in rows} == {"red", "blue"}
    assert 5000 < np.mean([float(row["price"]) for row in rows]) < 8000


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
def test_pictures_make_a_grid(channels, mode, tmp_path, monkeypatch):
    generator = [linear("auto"), "sigmoid", {"type": "reshape", "shape": [channels, 8, 16]}]
    arrays = {"x": np.zeros((4, channels, 8, 16))}
    folder = run(write_gan(tmp_path, arrays, generator=generator, discriminator=["flatten", linear(1)]))
    monkeypatch.chdir(tmp_path)
    assert "samples.png" in sample(folder, "--count", 5)
    assert "samples-2.png" in sample(folder)
    trainer("sample", folder, "--count", 5, "--out", "pixels.csv")
    first = values((tmp_path / "pixels.csv").read_text())[0].reshape(channels, 8, 16)
    with Image.open("samples.png") as grid:
        assert (grid.mode, grid.size) == (mode, (3 * 32 + 4, 2 * 16 + 2))
        tile = np.atleast_3d(np.asarray(grid))[:16:2, :32:2].transpose(2, 0, 1)
    np.testing.assert_allclose(tile, first * 255, atol=0.51)


def test_a_generator_that_reads_a_label_takes_it_from_a_file(tmp_path):
    arrays = {"x": np.zeros((8, 3)), "label": np.arange(8.0)}
    folder = run(write_gan(tmp_path, arrays, generator=[{"type": "concat", "with": "label"}]))
    assert "--data" in trainer("sample", folder, exit_code=2)
    np.savez(tmp_path / "wanted.npz", label=[4.0, 7.0])
    assert values(sample(folder, "--data", tmp_path / "wanted.npz", "--count", 3))[:, 2].tolist() == [4, 7, 4]


def test_noise_that_came_from_a_field_is_drawn_anew(tmp_path):
    arrays = {"x": np.zeros((2, 4, 3)), "z": np.ones((2, 4, 5))}
    folder = run(write_gan(tmp_path, arrays, keys={"noise": "z"}, data={"prebatched": True}))
    text, notes = printed("sample", folder, "--count", 9)
    assert values(text).shape == (9, 3)
    assert "standard normal" in notes


@pytest.mark.parametrize(
    ("prompt", "rest"), [("", "abcdé\nabc"), ("b", "cdé\nabcdé"), ("abcdé\nabc", "dé\nabcdé\n")]
)
def test_text_goes_on_from_the_prompt(text_run, prompt, rest):
    assert sample(text_run, "--prompt", prompt, "--count", 9, "--temperature", 0) == prompt + rest


def test_a_high_temperature_gives_every_character_its_chance(text_run, tmp_path):
    trainer("sample", text_run, "--count", 120, "--temperature", 1000, "--out", tmp_path / "out.txt")
    text = (tmp_path / "out.txt").read_text(encoding="utf-8")
    assert (len(text), set(text)) == (120, set("abcdé\n"))
    assert "abcdé\nabcdé" not in text


def test_an_unknown_character_in_the_prompt_is_noted(text_run):
    text, notes = printed("sample", text_run, "--prompt", "aZ", "--count", 2, "--temperature", 1e-300)
    assert text == "aZbc"
    assert "`Z`" in notes


def test_a_character_that_training_lacked_counts_as_wrong_in_eval(text_run, tmp_path):
    (tmp_path / "test.txt").write_text("abcdéZ", encoding="utf-8")
    result = printed_json("eval", text_run, tmp_path / "test.txt")
    assert (result["rows"], result["accuracy"], result["new_classes"]) == (1, pytest.approx(0.8), ["Z"])


def test_what_does_not_apply_is_refused(text_run, tmp_path):
    assert "finite" in trainer("sample", text_run, "--temperature", "nan", exit_code=2)
    assert "trainer predict" in trainer("sample", run(write_job(tmp_path)), exit_code=2)
    gan = run(write_gan(tmp_path), out="gan")
    assert "--prompt" in trainer("sample", gan, "--prompt", "a", exit_code=2)
    assert "not pictures" in trainer("sample", gan, "--out", tmp_path / "a.png", exit_code=2)
