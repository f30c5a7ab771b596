import shutil

import numpy as np
import pytest

from tests.jobs import linear, run, trainer
from tests.tables import taken
from tests.trained_runs import printed, printed_json, records, write_config, write_table

NETWORK = {
    "layers": [
        {"type": "embedding", "name": "users", "input": "user", "dim": 3},
        {"type": "embedding", "name": "items", "input": "item", "dim": 3},
        {"type": "concat", "with": "users"},
        {"type": "concat", "with": "x"},
        linear("auto"),
    ]
}


def ratings(pairs):
    """`age` describes the user and `price` the item; `hour` neither."""
    user, item = np.divmod(pairs, 12)
    return {
        "user": [f"u{each}" for each in user],
        "item": [f"{each:03}" for each in item],
        "age": 20 + 3 * user,
        "price": item * 7 % 12,
        "hour": pairs * 37 % 23,
        "rating": item / 3 + user % 2,
    }


SEEN = ratings(np.random.default_rng(0).permutation(120)[:70])


def trained(place, columns=SEEN, loss="mse"):
    write_table(place / "train.csv", columns)
    data = {
        "type": "table",
        "path": "train.csv",
        "target": "rating",
        "ids": ["user", "item"],
        "validation": 0.1,
    }
    return run(write_config(place, data, NETWORK, loss=loss))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("recommend"))


def unseen_rows(folder, path):
    """What `predict` gives for each item that `u3` has not had, at the hour of that user's last row."""
    own = taken(SEEN, np.array(SEEN["user"]) == "u3")
    rows = ratings(36 + np.setdiff1d(np.arange(12), own["item"].astype(int)))
    rows["hour"][:] = own["hour"][-1]
    return records(printed("predict", folder, write_table(path, rows), "--keep", "item")[0])


def test_the_unseen_items_come_in_the_order_of_their_predictions(folder, tmp_path):
    expected = sorted(unseen_rows(folder, tmp_path / "rows.csv"), key=lambda row: -float(row["prediction"]))
    text, notes = printed("recommend", folder, "--for", "user=u3", "--top", 99)
    assert text.startswith("item,prediction\n")
    assert [row["item"] for row in records(text)] == [row["item"] for row in expected]
    found = printed_json("recommend", folder, "--for", "user=u3", "--top", 2, "--keep", "price")
    assert [int(row["price"]) for row in found] == [int(row["item"]) * 7 % 12 for row in expected[:2]]
    assert [row["prediction"] for row in found] == pytest.approx(
        [float(row["prediction"]) for row in expected[:2]]
    )
    assert "Took `price` from the last row of each `item`" in notes


def test_users_are_ranked_for_an_item_and_every_item_for_someone_new(folder):
    users = {row["user"] for row in printed_json("recommend", folder, "--for", "item=5")}
    assert users == set(SEEN["user"]) - set(taken(SEEN, np.array(SEEN["item"]) == "005")["user"])
    assert len(printed_json("recommend", folder, "--for", "user=", "--top", 99)) == 12


@pytest.mark.parametrize(
    ("whom", "problem"),
    [
        ("user=nobody", "no row has `nobody` in `user`"),
        ("usr=u3", "did you mean `user`"),
        ("u3", "COLUMN=VALUE"),
    ],
)
def test_an_unknown_user_or_column_is_refused(folder, whom, problem):
    assert problem in trainer("recommend", folder, "--for", whom, exit_code=2)


def test_the_training_file_is_never_replaced(folder):
    train = folder.parent / "train.csv"
    assert "--force" in trainer("recommend", folder, "--for", "user=u3", "--out", train, exit_code=2)


def test_two_classes_rank_by_probability_and_a_moved_or_changed_table_must_be_named(tmp_path):
    clicks = SEEN | {"rating": np.where(SEEN["rating"] > 2, "yes", "no")}
    folder, asked = trained(tmp_path, clicks, "cross_entropy"), ["--for", "user=u3", "--top", 99]
    found = printed_json("recommend", folder, *asked)
    expected = [float(row["probability_yes"]) for row in unseen_rows(folder, tmp_path / "rows.csv")]
    assert [row["prediction"] for row in found] == pytest.approx(sorted(expected, reverse=True), abs=1e-6)

    moved = shutil.move(tmp_path / "train.csv", tmp_path / "moved.csv")
    assert "--set data.path=PATH" in trainer("recommend", folder, *asked, exit_code=2)
    assert printed_json("recommend", folder, *asked, "--set", f"data.path={moved}") == found
    best = ratings(np.array([36 + int(found[0]["item"])])) | {"rating": ["yes"]}
    grown = write_table(tmp_path / "train.csv", {name: [*clicks[name], *best[name]] for name in clicks})
    assert "has changed" in trainer("recommend", folder, *asked, exit_code=2)
    later = printed_json("recommend", folder, *asked, "--data", grown)
    assert {row["item"] for row in later} == {row["item"] for row in found[1:]}
