import re
import shlex

import numpy as np
import pytest

from lockgrad_cli.config import load_config
from lockgrad_cli.data.table.keys import SplitColumn
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.suggest import suggest
from lockgrad_cli.train.datasets import load_data
from tests.data_files import written
from tests.jobs import run, summary_of, trainer
from tests.tables import noise, shuffled, sides, table, taken, visits


def without_header(folder, separator, *columns):
    return written(
        folder, "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grade", ["10-10-10", "12-12-12", "20-10-10"]),
        ("day", ["2024-01-01", "2024-02-01"]),
        ("store_id", range(100, 140)),
        ("children", [0, 1, 2, "3+"]),
    ],
)
def test_a_target_of_codes_or_ids_holds_classes(tmp_path, name, values):
    recipe = suggest(table(tmp_path, a=np.arange(120) / 10, **{name: np.resize(values, 120)}), name)
    assert (recipe.loss_name, recipe.dataset.encoding.classes) == ("cross_entropy", [*map(str, values)])


def test_a_target_that_identifies_the_rows_is_refused_with_the_way_out(tmp_path):
    data = table(tmp_path, **noise(200))
    with pytest.raises(InputError, match=r"too many for classes.*--set loss=mse"):
        suggest(data, "id")
    assert suggest(data, "id", ["loss=mse"]).loss_name == "mse"


@pytest.mark.parametrize(("separator", "users", "items", "count"), [("::", 3, 4, 8), ("\t", 90, 160, 2000)])
def test_a_log_with_no_header_has_ids(tmp_path, separator, users, items, count):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(users * items)[:count], items)
    times = random.integers(874_000_000, 893_000_000, count)
    data = without_header(tmp_path, separator, user + 1, item + 10, random.integers(1, 6, count), times)
    assert suggest(data, "column_3").source.ids == ["column_1", "column_2"]
    assert suggest(data, "column_2").loss_name == "cross_entropy"


def test_amounts_with_no_header_are_no_ids(tmp_path):
    first, second = np.random.default_rng(0).integers(0, 300, (2, 1000))
    assert (
        suggest(without_header(tmp_path, ",", first, second, first + second / 2), "column_3").source.ids == []
    )


def test_one_row_with_a_target_is_too_few(tmp_path):
    with pytest.raises(InputError, match="one row or group to train on"):
        suggest(table(tmp_path, a=np.arange(40) / 2, y=[""] * 39 + [1.5]), "y")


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
        visits("Patient Number", int, patients=15, each=30),
        visits("name", word, patients=40, each=15),
        visits("customer_id", patients=25, each=60),
        visits("country", word, patients=60, each=20),
        visits()
        | {"y": (visits()["y"] == "yes") ^ (noise(500)["b"] < 70), "doctor_id": noise(500, 1)["b"] % 20},
    ],
    ids=[
        *("codes", "named numbers", "words", "numbers", "few subjects", "long series", "a number"),
        *("a noisy number", "a few changes", "numbered by class", "beside another id"),
        *("many rows each", "names", "few customers", "a recognizable category", "changes beside another id"),
    ],
)
def test_ids_whose_rows_share_the_target_are_held_out_whole_and_are_no_feature(tmp_path, columns):
    name = next(iter(columns))
    job, printed = init(table(tmp_path, **columns))
    config = load_config(job)
    assert (config.data.split, config.data.exclude) == (SplitColumn(group=name), [name])
    assert f"Validation judges the model on unseen values of `{name}`" in printed
    assert f"Left out `{name}`" in printed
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
    columns = visits(name, spell, values, each) | {"a": noise(values * each)["a"]}
    source = load_config(init(table(tmp_path, **columns))[0]).data
    assert (source.split, source.exclude) == (None, [])


@pytest.mark.parametrize(
    ("name", "spell", "y"),
    [
        ("zip", lambda number: 10001 + 7 * number, np.arange(400) // 8 * 37 % 50 + noise(400)["a"]),
        ("product", word, np.arange(400) // 8 * 10 + noise(400)["a"]),
        ("area", word, np.where(noise(400)["b"] < 100, 0, np.arange(400) // 8 % 3)),
    ],
)
def test_a_category_whose_target_varies_stays_a_feature(tmp_path, name, spell, y):
    job, printed = init(table(tmp_path, **visits(name, spell, 50, 8) | {"a": noise(400, 1)["a"], "y": y}))
    source = load_config(job).data
    assert (source.split, source.exclude, "away" in printed) == (None, [], False)


def test_a_case_that_comes_again_under_other_dates_stays_on_one_side(tmp_path):
    columns = taken(noise(100), np.arange(500) % 100)
    days = np.datetime64("2024-01-01") + np.arange(500) // 100
    config = load_config(
        init(table(tmp_path, day=days, a=columns["a"], c=columns["a"] ** 2, y=columns["y"]))[0]
    )
    training, held_out = sides(load_data(config), columns["id"])
    assert (training & held_out, config.data.exclude) == (set(), [])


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


def test_a_split_by_time_works_when_it_is_uncommented(tmp_path):
    job, _ = init(table(tmp_path, **noise(100) | {"a: day": np.datetime64("2024-01-01") + np.arange(100)}))
    job.write_text(job.read_text().replace("# split:", "split:"))
    config = load_config(job)
    assert config.data.split == SplitColumn(time="a: day")
    assert load_data(config).validation


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (ratings(), (SplitColumn(group="user"), ["item"], ["user"])),
        (visits("a patient"), ("stratified", ["a patient"], [])),
    ],
)
def test_the_advice_for_the_other_split_changes_the_inputs_too(tmp_path, columns, expected):
    data = table(tmp_path, **columns)
    (options,) = re.findall(r"--set .*", init(data)[0].read_text())
    source = load_config(init(data, *shlex.split(options))[0]).data
    assert (source.split, source.ids, source.exclude) == expected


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
    assert (source.split, source.ids, source.validation) == ("stratified", ["patient"], None)
    source = load_config(init(data, "--set", "data.split.group=patient")[0]).data
    assert (source.ids, source.exclude) == ([], ["patient"])
    job, printed = init(data, "--set", "data.ids=[patient]")
    assert load_config(job).data.ids == ["patient"]
    assert "flatters the model" in printed
