import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from PIL import Image

from lockgrad_cli.inference import writing
from tests.jobs import MODES, linear, regression_rows, run, trainer, weights_of, write_gan, write_job
from tests.trained_runs import (
    CLASSES,
    moved_run,
    printed,
    printed_json,
    records,
    shop_columns,
    write_config,
    write_shop_job,
    write_table,
)

NEW = shop_columns(37, seed=1)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    return moved_run(lambda folder: write_shop_job(folder, "kind"), tmp_path_factory.mktemp("kinds"))


def predict(folder, data, *options):
    return records(printed("predict", folder, data, *options)[0])


def numbers(rows, *names):
    return np.array([[float(row[name]) for name in names] for row in rows])


def test_a_json_name_gets_the_option_that_writes_json(tmp_path):
    assert "add --json" in trainer("predict", tmp_path, "new.csv", "--out=out.json", exit_code=2)


def test_classes_are_spelled_as_in_the_data_and_formulas_stay_text(kinds, tmp_path):
    rows = predict(kinds, write_table(tmp_path / "new.csv", NEW))
    assert [row["prediction"] for row in rows] == [kind.replace("=", "'=") for kind in NEW["kind"]]
    assert list(rows[0]) == ["prediction", *(f"probability_{name}" for name in CLASSES)]
    probabilities = numbers(rows, *list(rows[0])[1:])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    assert [CLASSES[place] for place in probabilities.argmax(axis=1)] == list(NEW["kind"])


def test_a_lone_sign_is_a_class_and_no_formula(tmp_path):
    sizes = shop_columns(60)["size"]
    data = write_table(tmp_path / "train.csv", {"size": sizes, "sign": np.where(sizes > 15, "+", "-")})
    folder = run(write_config(tmp_path, {"type": "table", "path": "train.csv", "target": "sign"}))
    assert [row["prediction"] for row in predict(folder, data)] == list(np.where(sizes > 15, "+", "-"))


def test_other_columns_another_order_and_no_target_change_nothing(kinds, tmp_path):
    other = {"note": ["x"] * 37, "colour": NEW["colour"], "size": NEW["size"]}
    expected = predict(kinds, write_table(tmp_path / "new.csv", NEW))
    assert predict(kinds, write_table(tmp_path / "other.csv", other, delimiter=";")) == expected


def test_notes_stay_out_of_the_csv(kinds, tmp_path):
    data = write_table(tmp_path / "new.csv", {"size": [1.0], "colour": ["mauve"]})
    text, notes = printed("predict", kinds, data)
    assert len(records(text)) == 1
    assert "mauve" in notes


def test_set_says_how_the_new_file_is_written(kinds, tmp_path):
    expected = predict(kinds, write_table(tmp_path / "new.csv", NEW))
    data = write_table(tmp_path / "odd.csv", NEW, delimiter="~")
    assert predict(kinds, data, "--set", "data.separator='~'") == expected


@pytest.mark.parametrize("setting", ["optimizer.lr=0.1", "data.features=[size]", "device=auto"])
def test_a_setting_that_only_training_reads_is_refused(kinds, setting, tmp_path):
    data = write_table(tmp_path / "new.csv", NEW)
    assert "no effect" in trainer("predict", kinds, data, "--set", setting, exit_code=2)


def test_out_is_written_but_never_over_the_input_or_the_run(kinds, tmp_path):
    data, out = write_table(tmp_path / "new.csv", NEW), tmp_path / "new folder" / "out.csv"
    trainer("predict", kinds, data, "--out", out)
    assert records(out.read_text()) == predict(kinds, data)
    for kept in (data, kinds / "model.safetensors"):
        before = kept.read_bytes()
        assert "--force" in trainer("predict", kinds, data, "--out", kept, exit_code=2)
        assert kept.read_bytes() == before


def test_json_has_an_object_for_each_row_with_the_classes_as_they_are(kinds, tmp_path):
    data = write_table(tmp_path / "new.csv", NEW)
    rows, name = printed_json("predict", kinds, data), "probability_-1"
    assert [row["prediction"] for row in rows] == list(NEW["kind"])
    np.testing.assert_allclose(numbers(rows, name), numbers(predict(kinds, data), name), rtol=1e-6)


def test_csv_is_not_written_under_the_name_of_another_format(kinds, tmp_path):
    data, out = write_table(tmp_path / "new.csv", NEW), tmp_path / "out.xls"
    assert "such as out.csv" in trainer("predict", kinds, data, "--out", out, exit_code=2)
    assert not out.exists()


def test_parquet_and_xlsx_hold_what_the_csv_does_and_text_stays_text(kinds, tmp_path):
    notes = ["=1+1", "#N/A", "a\x01b", "_x0041_", *["+plain"] * 33]
    own = {"code": [f"{row:03}" for row in range(37)], "count": range(37), "=note": notes}
    data, keep = write_table(tmp_path / "new.csv", NEW | own), ("--keep", "code,count,=note")
    expected = printed_json("predict", kinds, data)
    for name in ("out.parquet", "out.xlsx", "out.xlsx"):
        trainer("predict", kinds, data, *keep, "--out", tmp_path / name)
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert (table["code"], table["=note"]) == (own["code"], notes)
    cells = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns)
    assert {cell.data_type for column in cells for cell in column} == {"s", "n"}
    sheet = {column[0].value: [cell.value for cell in column[1:]] for column in cells}
    assert (sheet["code"], sheet["count"]) == (own["code"], list(range(37)))
    name = f"probability_{expected[0]['prediction']}"
    for written in (table, sheet):
        assert written["prediction"] == [row["prediction"] for row in expected]
        np.testing.assert_allclose(written[name], numbers(expected, name).ravel(), rtol=1e-6)
    trainer("predict", kinds, data, "--keep", "all", "--out", tmp_path / "all.xlsx")
    again = printed_json("predict", kinds, tmp_path / "all.xlsx", *keep)
    assert [row["=note"] for row in again] == notes


def test_more_rows_than_a_sheet_holds_are_refused(kinds, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SHEET_ROWS", 36)
    data, out = write_table(tmp_path / "new.csv", NEW), tmp_path / "out.xlsx"
    assert "holds 36 rows" in trainer("predict", kinds, data, "--out", out, exit_code=2)
    assert not out.exists()


def test_a_missing_column_is_named(kinds, tmp_path):
    data = write_table(tmp_path / "new.csv", {"size": [1.0, 2.0], "kind": ["a", "b"]})
    assert "colour" in trainer("predict", kinds, data, exit_code=2)


def test_a_number_is_predicted_in_its_own_units(tmp_path):
    folder = moved_run(lambda place: write_shop_job(place, "price"), tmp_path)
    rows = predict(folder, write_table(tmp_path / "new.csv", NEW))
    assert list(rows[0]) == ["prediction"]
    np.testing.assert_allclose(numbers(rows, "prediction")[:, 0], NEW["price"], rtol=0.03)


@pytest.mark.parametrize("mode", MODES)
def test_the_best_weights_are_used_unless_last_is_asked_for(mode, tmp_path):
    rows = regression_rows(23)
    np.savez(tmp_path / "opposite.npz", x=rows["x"], y=-rows["y"])
    job = write_job(tmp_path, data={"validation": {"path": "opposite.npz"}}, layers=["dropout", linear(1)])
    folder = run(job, "train.steps=30")
    assert not np.allclose(weights_of(folder)["linear_1.bias"], weights_of(folder, "best")["linear_1.bias"])
    for name, options in (("best", []), ("model", ["--last"])):
        weights = weights_of(folder, name)
        found = numbers(predict(folder, tmp_path / "data.npz", f"--set=mode={mode}", *options), "prediction")
        np.testing.assert_allclose(
            found, rows["x"] @ weights["linear_1.weight"] + weights["linear_1.bias"], atol=1e-6
        )


@pytest.mark.parametrize(
    ("loss", "target", "width", "header"),
    [
        ("mse", np.ones((6, 2)), 2, ["prediction_1", "prediction_2"]),
        ("binary_cross_entropy", np.arange(6) % 2, 1, ["prediction", "probability_0", "probability_1"]),
        (
            "binary_cross_entropy",
            np.eye(6, 2),
            2,
            ["prediction_1", "prediction_2", "probability_1", "probability_2"],
        ),
        (
            "cross_entropy",
            np.arange(6) % 2,
            3,
            ["prediction", "probability_0", "probability_1", "probability_2"],
        ),
        ("cross_entropy", np.array(["b", "a"] * 3), 3, ["prediction", "probability_a", "probability_b"]),
        ("mean", np.ones(6), 1, ["prediction"]),
    ],
)
def test_each_kind_of_target_has_its_columns(loss, target, width, header, tmp_path):
    job = write_job(tmp_path, {"x": regression_rows(6)["x"], "y": target}, layers=[linear(width)], loss=loss)
    rows = predict(run(job), tmp_path / "data.npz")
    assert (len(rows), list(rows[0])) == (6, header)


def test_prebatched_data_gives_a_line_for_each_row_and_so_do_plain_rows(tmp_path):
    rows = regression_rows(12)
    batches = {name: array.reshape(3, 4, *array.shape[1:]) for name, array in rows.items()}
    folder = run(write_job(tmp_path, batches, data={"prebatched": True}))
    np.savez(tmp_path / "rows.npz", **rows)
    found, expected = (
        numbers(predict(folder, tmp_path / name), "prediction") for name in ("data.npz", "rows.npz")
    )
    assert found.shape == (12, 1)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_pictures_are_listed_with_their_files(tmp_path):
    for name, shade in (("dark", 10), ("light", 240)):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        Image.new("L", (4, 4), shade).save(tmp_path / "pictures" / name / "a.png")
    job = write_config(
        tmp_path, {"type": "images", "path": "pictures"}, {"layers": ["flatten", linear("auto")]}
    )
    rows = predict(run(job), tmp_path / "pictures")
    assert [(row["file"], row["prediction"]) for row in rows] == [
        ("dark/a.png", "dark"),
        ("light/a.png", "light"),
    ]


def test_an_output_that_is_no_number_fails_and_leaves_no_file(tmp_path):
    square = [{"type": "multiply", "with": "x"}, linear(1)]
    folder = run(write_job(tmp_path, layers=square))
    np.savez(tmp_path / "huge.npz", x=np.float32([[1, 1, 1], [1e30, 0, 0]]))
    assert "row 2" in trainer(
        "predict", folder, tmp_path / "huge.npz", "--out", tmp_path / "out.csv", exit_code=1
    )
    assert not list(tmp_path.glob("*out.csv*"))


def test_damaged_weights_are_refused(tmp_path):
    folder = run(write_job(tmp_path))
    content = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert "damaged" in trainer("predict", folder, tmp_path / "data.npz", exit_code=2)


def test_a_gan_is_sent_to_sample(tmp_path):
    assert "trainer sample" in trainer(
        "predict", run(write_gan(tmp_path)), tmp_path / "data.npz", exit_code=2
    )
