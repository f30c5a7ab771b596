"""`predict` writes a line for every record, and `--keep` says which record it is."""

import decimal
import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from tests.jobs import run, trainer, write_job
from tests.trained_runs import printed, printed_json, records, write_shop_job, write_table

IDS = ["007", " a b ", "12345678901234567890123", "-5", "+4912345", "1.50", "NA", "", 'x,"y"\nz', "é", "+"]


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    return run(write_shop_job(tmp_path_factory.mktemp("prices"), "price", mode="eager"))


def save(path, columns):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    elif path.suffix == ".jsonl":
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        write_table(path, columns, delimiter="\t" if path.suffix == ".tsv" else ",")
    return path


def features(count):
    return {"size": [float(number) for number in range(count)], "colour": ["red"] * count}


def predict(*arguments):
    return records(printed("predict", *arguments)[0])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("seed", range(6))
def test_each_record_gets_its_own_prediction_in_order(prices, suffix, seed, tmp_path):
    kinds = [("a", 1.0, "red"), ("b", 22.5, "blue"), ("Total", 7.0, "red"), ("c", None, "blue"), (None,) * 3]

    def predictions(rows):
        columns = dict(zip(("shop", "size", "colour"), map(list, zip(*rows, strict=True)), strict=True))
        return predict(prices, save(tmp_path / f"new{suffix}", columns), "--keep", "shop")

    alone = {row: float(found["prediction"]) for row, found in zip(kinds, predictions(kinds), strict=True)}
    chance = random.Random(seed)
    rows = [*chance.choices(kinds, k=chance.randrange(70)), kinds[0], kinds[seed % len(kinds)]]
    found = predictions(rows)
    assert [row["shop"] for row in found] == [row[0] or "" for row in rows]
    assert [float(row["prediction"]) for row in found] == pytest.approx(
        [alone[row] for row in rows], rel=1e-5
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_ids_come_through_as_they_are_spelt(prices, suffix, tmp_path):
    data = save(tmp_path / f"new{suffix}", features(len(IDS)) | {"id": IDS})
    for rows in (
        predict(prices, data, "--keep=id,colour"),
        printed_json("predict", prices, data, "--keep=id,colour"),
    ):
        assert list(rows[0]) == ["id", "colour", "prediction"]
        assert [row["id"] for row in rows] == IDS


def test_json_numbers_keep_their_spelling_and_a_late_key_is_kept(prices, tmp_path, monkeypatch):
    monkeypatch.setattr("lockgrad_cli.data.table.formats.reader.CHUNK_CHARACTERS", 10)
    spelt = ["1.50", "9007199254740993", "1e3", "123456789012345678901"]
    lines = [f'{{"id": {text}, "size": 1, "colour": "red"}}\n' for text in spelt]
    (tmp_path / "new.jsonl").write_text("".join(lines) + '{"size": 1, "colour": "red", "late": true}\n')
    rows = predict(prices, tmp_path / "new.jsonl", "--keep", "all")
    assert [(row["id"], row["late"]) for row in rows] == [*((text, "") for text in spelt), ("", "true")]


def test_parquet_numbers_keep_their_digits(prices, tmp_path):
    long = [decimal.Decimal("12345678901234567890.10"), None]
    data = save(tmp_path / "new.parquet", features(2) | {"long": long, "id": [2**63 - 1, None]})
    rows = predict(prices, data, "--keep", "long", "--keep", "id")
    assert [(row["long"], row["id"]) for row in rows] == [(str(long[0]), str(2**63 - 1)), ("", "")]


def test_all_keeps_the_header_and_a_name_that_is_taken_gets_a_prefix(prices, tmp_path):
    (tmp_path / "new.csv").write_text('Order  no,size,colour,prediction,"a,b",x,x\n1,2.50,red,old,3,4,5\n')
    header, line = printed("predict", prices, tmp_path / "new.csv", "--keep", "all")[0].splitlines()
    assert header == 'Order  no,size,colour,input_prediction,"a,b",x,input_x,prediction'
    assert line.startswith("1,2.50,red,old,3,4,5,")
    assert list(predict(prices, tmp_path / "new.csv", "--keep", "a,b")[0]) == ["a,b", "prediction"]


def test_a_kept_formula_stays_text_in_csv_and_is_unchanged_in_json(prices, tmp_path):
    data = save(tmp_path / "new.csv", features(2) | {"note": ["=A1", "@SUM(A1)"]})
    text, notes = printed("predict", prices, data, "--keep", "note")
    assert [row["note"] for row in records(text)] == ["'=A1", "'@SUM(A1)"]
    assert "`note`" in notes
    assert [row["note"] for row in printed_json("predict", prices, data, "--keep=note")] == [
        "=A1",
        "@SUM(A1)",
    ]


def test_what_cannot_be_kept_is_refused(prices, tmp_path):
    data = save(tmp_path / "new.csv", features(2))
    assert "no column `id`" in trainer("predict", prices, data, "--keep", "id", exit_code=2)
    arrays = run(write_job(tmp_path))
    assert "a table's columns" in trainer("predict", arrays, tmp_path / "data.npz", "--keep=x", exit_code=2)
