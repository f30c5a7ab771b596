"""`export --columns`, run in ONNX Runtime and held to `predict` on the same cells."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from lockgrad_cli import load_run
from tests.jobs import linear, run, trainer, write_job
from tests.trained_runs import printed, printed_json, records, write_config, write_table

pytestmark = pytest.mark.filterwarnings("ignore:(Took|Filled|.*far outside)")

TRAINED = {
    "size": [1.5, 20, "", 7, -999, 3],
    "x": [1, 2, 3, 5.5],
    "ticked": [1, ""],
    "prediction": [" Red", "dark  blue", "", "Café", "N/A", "U.S."],
    "zip": ["02139", "10001", "7", "2.5", "-1"],
    "member": ["yes", "no"],
    "user": ["ann", "Ann", "0042", "17", "", "bob"],
}
NEW = {
    "size": [2.25, np.nan, -999, 1e30, 0],
    "x": [1, np.nan, -4],
    "ticked": [1, 0, np.nan],
    "prediction": ["Red", "RED  ", "red.", "  dark   blue ", "dark", "dark blue sky", "", " ", "NA",
                   "N/A", "nan", "Cafe\u0301", "CAFÉ", "u.s", "green", "?"],
    "zip": ["02139", "2139", "2139.0", "0010001", "10001.00", "7,0", "2,5", "2.50", "-1.0", "8", "",
            "1e3", "9" * 30],
    "member": ["Yes", "TRUE", "1", "1.0", "f", "0", "maybe", ""],
    "user": ["ann", "Ann", "ANN", "42", "00042", "17.0", " bob", "once", "nobody", "", "None"],
}  # fmt: skip
NUMBERS = ("size", "x", "ticked")


def table_job(folder, target, loss, *, network=None, columns=(), **keys):
    generator = np.random.default_rng(0)
    cells = {name: generator.choice(np.array(values, object), 90) for name, values in TRAINED.items()}
    cells["user"][0] = "once"
    cells |= {
        "price": 1e9 + generator.normal(size=90),
        "kind": generator.choice(["a", "b, c", "10"], 90),
        "sold": generator.choice(["no", "yes"], 90),
        **dict(columns),
    }
    write_table(folder / "train.csv", cells)
    data = {
        "type": "table",
        "path": "train.csv",
        "target": target,
        "features": [name for name in (*TRAINED, *dict(columns)) if name != "user"],
        "categorical": ["zip"],
        "ids": ["user"],
        "blanks": ["-999 in size", "?"],
    }
    layers = [
        {"type": "embedding", "dim": 3, "input": "user"},
        {"type": "concat", "with": "x"},
        *(linear(8), "tanh", linear("auto")),
    ]
    return write_config(folder, data | keys, network or {"layers": layers}, loss=loss, train={"steps": 3})


def through_both(folder):
    """What ONNX Runtime and `predict` make of the same new rows, and the session."""
    path = folder.parent / "model.onnx"
    trainer("export", folder, "--onnx", path, "--columns")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    cells = {
        name: np.resize(np.array(each, float if name in NUMBERS else object), 32)
        for name, each in NEW.items()
    }
    found = dict(zip([each.name for each in session.get_outputs()], session.run(None, cells), strict=True))
    alone = session.run(None, {name: each[6:7] for name, each in cells.items()})[0]
    np.testing.assert_allclose(alone, found["output"][6:7], rtol=1e-5, atol=1e-6)
    return found, write_table(folder.parent / "new.csv", cells), session


def test_a_number_comes_out_with_all_its_digits(tmp_path):
    folder = run(table_job(tmp_path, "price", "mse"))
    found, new, session = through_both(folder)
    assert {each.name: (each.type, each.shape) for each in session.get_inputs()} == {
        name: ("tensor(double)" if name in NUMBERS else "tensor(string)", ["batch"]) for name in TRAINED
    }
    np.testing.assert_allclose(found["model_prediction"], load_run(folder).predict(new), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("target", "loss"), [("kind", "cross_entropy"), ("sold", "binary_cross_entropy")])
def test_classes_come_out_by_name_with_their_probabilities(tmp_path, target, loss):
    folder = run(table_job(tmp_path, target, loss), "dtype=float64")
    found, new, session = through_both(folder)
    model = load_run(folder)
    assert found["model_prediction"].tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(found["probabilities"], model.probabilities(new), atol=1e-9)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes


def test_each_of_an_ensembles_several_targets_has_its_own_outputs(tmp_path):
    ensemble = {"type": "ensemble", "members": 2, "hidden": [4]}
    folder = run(table_job(tmp_path, ["kind", "price"], "mse", network=ensemble), "train.ema=0.5")
    found, new, _ = through_both(folder)
    rows = records(printed("predict", folder, new)[0])
    assert list(found) == ["output", "prediction_kind", "probabilities_kind", "prediction_price"]
    assert found["prediction_kind"].tolist() == [row["prediction_kind"] for row in rows]
    for values, name in (
        (found["prediction_price"], "prediction_price"),
        (found["probabilities_kind"][:, 0], "probability_kind_10"),
    ):
        np.testing.assert_allclose(values, [float(row[name]) for row in rows], rtol=0, atol=1e-5)


def test_dates_and_free_text_are_refused_by_name_if_the_model_reads_them(tmp_path):
    columns = {"when": [f"2024-01-{day % 28 + 1:02}" for day in range(90)]}
    columns["remark"] = [f"came late on day {day % 7}" for day in range(90)]
    keys = {"columns": columns, "text": ["remark"], "features": ["when", "zip"]}
    folder, path = (
        run(table_job(tmp_path, "price", "mse", network={"type": "ensemble"}, **keys)),
        tmp_path / "model.onnx",
    )
    assert "the dates in `when` or the free text in `remark`" in trainer(
        "export", folder, "--onnx", path, "--columns", exit_code=2
    )
    assert not path.exists()

    network = {"layers": [{"type": "embedding", "dim": 1, "input": "user"}]}
    folder = run(table_job(tmp_path, "price", "mse", network=network, **keys), out="ids")
    assert printed_json("export", folder, "--onnx", path, "--columns")["inputs"] == [
        {"name": "user", "type": "string", "shape": ["batch"]}
    ]
    folder = run(write_job(tmp_path), out="arrays")
    assert "goes with a table" in trainer("export", folder, "--onnx", path, "--columns", exit_code=2)
