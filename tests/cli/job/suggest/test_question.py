import re

import numpy as np
import pytest

from lockgrad_cli.config import load_config
from lockgrad_cli.data.table.source import SplitColumn
from lockgrad_cli.job.launch import load_data
from tests.jobs import run, summary_of, trainer
from tests.tables import noise, shuffled, sides, table, taken, visits


def init(data, *options, target="y"):
    """The config's path, and what `init` printed."""
    job = data.parent / "config.yaml"
    job.unlink(missing_ok=True)
    return job, " ".join(trainer("init", "--data", data, "--target", target, "--out", job, *options).split())


def word(number):
    return "".join("abcdefghij"[int(digit)] for digit in f"{number:03}")


def ratings(users=80, items=40):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(users * items)[: users * items // 2], items)
    rating = random.normal(3, 1, users)[user] + random.normal(0, 0.1, len(user))
    return {"user": user, "item": item, "y": rating.round(2)}


@pytest.mark.parametrize(
    "columns",
    [
        visits(),
        visits("patient_id", int),
        visits("who", word),
        visits("case", lambda number: 1000 + 7 * number),
        visits("subject", word, patients=12, each=40),
        visits("tag", patients=40, each=25),
        visits() | {"y": np.random.default_rng(2).normal(size=100).round(2).repeat(5)},
        visits() | {"y": np.random.default_rng(2).normal(size=100).repeat(5) + noise(500)["a"] / 20},
        visits() | {"y": (visits()["y"] == "yes") ^ (np.arange(500) % 23 == 0)},
        visits("case", int) | {"y": np.arange(500) < 250},
        visits() | {"nurse_id": noise(500)["b"] % 40},
    ],
    ids=[
        *("codes", "named numbers", "words", "numbers", "few subjects", "long series", "a number"),
        *("a noisy number", "a few changes", "numbered by class", "beside another id"),
    ],
)
def test_ids_whose_rows_share_the_target_are_held_out_whole_and_are_no_feature(tmp_path, columns):
    name = next(iter(columns))
    job, printed = init(table(tmp_path, **columns))
    config = load_config(job)
    assert (config.data.split, config.data.exclude) == (SplitColumn(group=name), [name])
    assert f"Validation judges the model on unseen values of `{name}`" in printed
    training, held_out = sides(load_data(config), columns[name])
    assert not training & held_out


@pytest.mark.parametrize(
    "columns", [visits(), taken(noise(300), np.arange(900) % 300) | {"id": range(900)}], ids=["ids", "copies"]
)
def test_noise_validates_near_chance(tmp_path, columns):
    job, _ = init(table(tmp_path, **columns))
    final = summary_of(run(job, "mode=graph", "train.steps=400", "train.validate_every=400"))["final"]
    assert final["val_accuracy"] < 0.7


@pytest.mark.parametrize(
    ("name", "spell", "values", "each"),
    [("odour", word, 9, 50), ("plan", word, 40, 25), ("city", word, 100, 8), ("type_id", int, 25, 20)],
)
def test_a_category_that_predicts_the_target_is_no_id(tmp_path, name, spell, values, each):
    source = load_config(init(table(tmp_path, **visits(name, spell, values, each)))[0]).data
    assert (source.split, source.exclude) == (None, [])


def test_an_amount_that_decides_the_target_is_no_id(tmp_path):
    marks = noise(600)["b"] % 101
    source = load_config(init(table(tmp_path, **noise(600) | {"marks": marks, "y": marks > 50}))[0]).data
    assert (source.split, source.exclude) == (None, [])


def test_ratings_keep_a_split_by_row_and_the_same_config_in_any_order(tmp_path):
    columns = ratings()
    job, printed = init(table(tmp_path, **taken(columns, np.argsort(columns["item"]))))
    source, text = load_config(job).data, job.read_text()
    assert (source.split, source.ids) == (None, ["user", "item"])
    assert "Validation judges the model on new rows with known values of `user`" in printed
    assert init(table(tmp_path, **shuffled(columns)))[0].read_text() == text


@pytest.mark.parametrize(
    ("columns", "split"),
    [
        (ratings(), SplitColumn(group="user")),
        (noise(100) | {"a: day": np.datetime64("2024-01-01") + np.arange(100)}, SplitColumn(time="a: day")),
        (visits(), "stratified"),
    ],
    ids=["ids", "dates", "groups"],
)
def test_the_other_split_works_when_it_is_uncommented(tmp_path, columns, split):
    job, _ = init(table(tmp_path, **columns))
    job.write_text(re.sub(r"(?m)^  split:.*\n", "", job.read_text()).replace("# split:", "split:"))
    config = load_config(job)
    assert config.data.split == split
    assert load_data(config).validation


def test_an_id_that_is_the_only_input_stays_and_gets_a_note(tmp_path):
    job, printed = init(table(tmp_path, patient=visits()["patient"], y=visits()["y"]))
    assert load_config(job).data.ids == ["patient"]
    assert "flatters the model" in printed


def test_ratings_keep_a_split_by_row_even_if_each_user_always_gives_the_same(tmp_path):
    columns = ratings()
    data = table(tmp_path, user=columns["user"], item=columns["item"], rating=1 + columns["user"] % 5)
    source = load_config(init(data, target="rating")[0]).data
    assert (source.split, source.ids) == (None, ["user", "item"])


def test_a_plain_table_raises_no_question(tmp_path):
    job, printed = init(table(tmp_path, **noise(100)))
    assert "split" not in job.read_text()
    assert "Validation" not in printed


def test_the_users_own_keys_decide(tmp_path):
    data = table(tmp_path, **visits())
    source = load_config(init(data, "--set", "data.split=stratified")[0]).data
    assert (source.split, source.ids, source.validation) == ("stratified", ["patient"], 0.2)
    source = load_config(init(data, "--set", "data.split.group=patient")[0]).data
    assert (source.ids, source.exclude) == ([], ["patient"])
    job, printed = init(data, "--set", "data.ids=[patient]")
    assert load_config(job).data.ids == ["patient"]
    assert "flatters the model" in printed
