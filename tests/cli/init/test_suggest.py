import json

import numpy as np
import pytest

from lockgrad_cli.config import load_config
from lockgrad_cli.init.suggest import suggest
from lockgrad_cli.system import WINDOWS
from tests.data_files import SALES, idx_bytes, save_picture, written
from tests.jobs import run, summary_of, trainer
from tests.tables import table


@pytest.fixture
def random():
    return np.random.default_rng(0)


def init(data, *options):
    job = data.parent / "config.yaml"
    trainer("init", "--data", data, "--out", job, *options)
    return job


def trained(job, steps):
    """The final metrics after some steps, in graph mode to spare the compiling."""
    return summary_of(run(job, "mode=graph", f"train.steps={steps}", f"train.validate_every={steps}"))[
        "final"
    ]


def test_a_table_of_numbers_and_words_is_learned(tmp_path, random):
    size, colour = random.uniform(100, 900, 400).round(1), random.choice(["red", "blue"], 400)
    data = table(tmp_path, id=range(400), size=size, colour=colour, price=size * 3 + 500 * (colour == "red"))
    job = init(data, "--target", "price")
    assert "path: table.csv\n" in job.read_text()
    assert "# Left out `id`" in job.read_text()
    assert trained(job, 120)["val_rmse"] < 40


def test_ids_get_embeddings(tmp_path, random):
    users, movies = np.sort(random.integers(0, 40, 1500)), random.integers(0, 50, 1500)
    shop = random.integers(0, 3, 1500)
    data = table(tmp_path, userId=users, movie=movies, shop_id=shop, rating=1 + users % 3 + movies % 3)
    job = init(data, "--target", "rating")
    config = load_config(job)
    assert (config.data.ids, config.data.categorical) == (["userId", "movie"], ["shop_id"])
    assert trained(job, 150)["val_rmse"] < 0.4


@pytest.mark.parametrize(
    ("name", "values", "options", "loss"),
    [
        ("kind", ["cat", "dog"], [], "cross_entropy"),
        ("y", [0, 1], [], "cross_entropy"),
        ("y", [3, 5, 9], [], "cross_entropy"),
        ("label", range(20), [], "cross_entropy"),
        ("y", range(20), [], "mse"),
        ("y", [0.5, 1, 1.5], [], "mse"),
        ("stars", [1, 2, 3], [], "mse"),
        ("y", [3, 5, 9], ["--set", "loss=huber"], "huber"),
    ],
)
def test_the_target_decides_the_loss(tmp_path, name, values, options, loss):
    data = table(tmp_path, a=range(60), **{name: np.resize(values, 60)})
    assert load_config(init(data, "--target", name, *options)).loss.type_name == loss


def test_signs_for_missing_values_and_open_ended_counts_get_their_keys(tmp_path):
    data = table(tmp_path, a=["?", *range(11)], children=[0, 1, 2, "3+"] * 3, y=np.arange(12) / 2)
    source = load_config(init(data, "--target", "y")).data
    assert (source.blanks, source.categorical, source.validation) == (["?"], ["children"], None)


def test_a_wide_table_gets_small_embeddings_and_two_valued_numbers_get_none(tmp_path):
    generator = np.random.default_rng(0)
    for values, width in ((9, 1), (2, 4)):
        columns = {f"c{number}": generator.integers(values, size=30) * 1.5 for number in range(210)}
        recipe = suggest(table(tmp_path, **columns, y=generator.random(30)), "y")
        assert recipe.network.get("number_dim", 4) == width


def test_awkward_names_stay_text(tmp_path):
    name = "my 'data' [1], #.csv" if WINDOWS else "my 'data'\nloss: sum #.csv"
    data = written(tmp_path, 'no,"a: {b}\x1b#",c\n1,x,1.5\n1,y,2.5\n', name)
    config = load_config(init(data, "--target", "no", "--set", "data.categorical=[c]"))
    assert (config.data.path, config.data.target, config.data.categorical) == (data, "no", ["c"])


def test_keys_that_settle_an_ambiguous_file_are_written_down(tmp_path):
    data = table(tmp_path, day=["01/02/2024", "03/04/2024"], y=[1.5, 2.5])
    assert "data.date_order" in trainer(
        "init", "--data", data, "--target", "y", "--out", tmp_path / "c.yaml", exit_code=2
    )
    assert load_config(init(data, "--target", "y", "--set", "data.date_order=mdy")).data.date_order == "mdy"


@pytest.mark.slow
def test_pictures_that_are_already_split(tmp_path):
    for split in ("train", "val"):
        for number in range(4):
            save_picture(tmp_path / f"pets/{split}/warm/{number}.png", (200, 20 * number, 0), (8, 8))
            save_picture(tmp_path / f"pets/{split}/cold/{number}.png", (0, 20 * number, 200), (8, 8))
    job = init(tmp_path / "pets")
    assert load_config(job).data.validation.path == tmp_path / "pets/val"
    assert trained(job, 30)["val_accuracy"] == 1


@pytest.mark.slow
def test_idx_files(tmp_path):
    labels = np.arange(40, dtype=np.uint8) % 2
    images = written(tmp_path, idx_bytes(labels.reshape(-1, 1, 1) * np.full((4, 4), 255, np.uint8)), "images")
    assert (
        trained(init(images, "--target", written(tmp_path, idx_bytes(labels), "labels")), 30)["val_accuracy"]
        == 1
    )


@pytest.mark.slow
def test_a_text(tmp_path):
    job = init(written(tmp_path, "abcd" * 60, "book.txt"), "--set", "data.context=4")
    assert trained(job, 12)["val_accuracy"] == 1


@pytest.mark.parametrize(
    "inputs",
    [
        lambda y: {"x": np.stack([y * 100.0, y * 0], axis=1)},
        lambda y: {"x": np.eye(3)[y].reshape(-1, 1, 3) * np.ones((2, 3))},
        lambda y: {"x": y.reshape(-1, 1, 1, 1) * np.ones((1, 2, 2))},
        lambda y: {"left": y * 1.0, "right": np.ones((60, 2))},
        lambda y: {"user": y, "extra": np.ones((60, 2))},
    ],
    ids=["unscaled", "matrices", "pictures", "two fields", "ids"],
)
def test_arrays(tmp_path, inputs):
    labels = np.arange(60) % 3
    np.savez(tmp_path / "data.npz", **inputs(labels), y=labels)
    assert trained(init(tmp_path / "data.npz"), 50)["val_accuracy"] == 1


@pytest.mark.parametrize("shape", [(30, 1, 8, 8), (30, 5, 3)])
def test_a_class_for_each_pixel_is_learned_and_predicted_as_an_array(tmp_path, random, shape):
    labels = random.integers(0, 3, (30, *shape[-2:]))
    np.savez(data := tmp_path / "data.npz", x=labels.reshape(shape) / 2, y=labels)
    job = init(data)
    assert load_config(job).loss.type_name == "cross_entropy"
    folder = run(job, "mode=graph", "train.steps=40", "train.validate_every=40", "optimizer.lr=0.03")
    trainer("predict", folder, data, "--out", tmp_path / "masks.npy")
    assert (np.load(tmp_path / "masks.npy") == labels).mean() > 0.9
    assert "not .png" in trainer("predict", folder, data, "--out", tmp_path / "masks.png", exit_code=2)
    assert "columns" in trainer("predict", folder, "--held-out", "--out", tmp_path / "a.npy", exit_code=2)


@pytest.mark.parametrize(
    "record",
    [
        lambda ids: {"words": ids, "user": len(ids), "y": "abc"[ids[0]]},
        lambda ids: {"words": ids, "y": [(each + 1) % 3 for each in ids]},
        lambda ids: {"signal": [100.0 * each for each in ids], "age": 0.5, "y": ids[0]},
    ],
    ids=["a label", "a label for each token", "numbers"],
)
def test_lists_of_different_lengths(tmp_path, record):
    lines = [json.dumps(record([row % 3] * (1 + row % 2))) for row in range(40)]
    job = init(written(tmp_path, "\n".join(lines), "data.jsonl"), "--target", "y")
    assert "type: gru" in job.read_text()
    assert trained(job, 30)["val_accuracy"] == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SALES, [], "--target; it has `city`, `weight`"),
        (SALES, ["--target", "prize"], "did you mean `price`?"),
        (SALES, ["--target", "price", "--set", "seed=1"], "edit the config to change `seed`"),
        (SALES, ["--target", "price", "gan"], "not both"),
        (SALES.replace("12000", "twelve"), ["--target", "price"], "column `count`: `twelve` is not a number"),
    ],
    ids=["no target", "a misspelled target", "another key", "an example too", "a bad cell"],
)
def test_a_refusal_writes_nothing(tmp_path, content, options, message):
    job = tmp_path / "config.yaml"
    assert message in trainer(
        "init", "--data", written(tmp_path, content), "--out", job, *options, exit_code=2
    )
    assert not job.exists()


def test_nothing_is_overwritten(tmp_path):
    job = written(tmp_path, "mine", "config.yaml")
    trainer("init", "--data", written(tmp_path, SALES), "--target", "price", "--out", job, exit_code=2)
    assert job.read_text() == "mine"


def test_a_longer_table_trains_at_a_lower_rate(tmp_path):
    generator = np.random.default_rng(0)
    tables = ({"a": generator.random(rows), "y": generator.random(rows)} for rows in (400, 10_000))
    recipes = [suggest(table(tmp_path, **columns), "y") for columns in tables]
    assert [(each.steps, each.optimizer["learning_rate"]) for each in recipes] == [
        (800, 0.025),
        (4000, 0.015),
    ]
