"""`eval`'s metrics are scikit-learn's on the file that `predict` writes, at any threshold."""

import numpy as np
import pytest
from sklearn import metrics as sk

from lockgrad_cli import load_run
from tests.jobs import refusal, run, sets, trainer
from tests.trained_runs import printed, printed_json, records, write_config, write_shop_job, write_table


def customers(count, seed, classes=("leaves", "stays")):
    generator = np.random.default_rng(seed)
    calls = generator.integers(0, 8, count)
    return {"calls": calls, "fate": np.where(generator.random(count) < calls / 10, *classes)}


def customer_job(folder, classes=("leaves", "stays"), **sections):
    write_table(folder / "train.csv", customers(80, 0, classes))
    return write_config(folder, {"type": "table", "path": "train.csv", "target": "fate"}, **sections)


@pytest.fixture(scope="module", params=["cross_entropy", "binary_cross_entropy"])
def churn(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    write_table(folder / "test.csv", customers(50, 1))
    return run(customer_job(folder, loss=request.param), "data.positive=Leaves"), folder / "test.csv"


@pytest.mark.parametrize(("positive", "threshold"), [("leaves", None), ("leaves", 0.2), ("stays", 0.8)])
def test_two_classes(churn, positive, threshold):
    options = [f"--threshold={threshold}"] * bool(threshold)
    options += sets("data.positive=null") * (positive == "stays")
    rows, result = records(printed("predict", *churn, *options)[0]), printed_json("eval", *churn, *options)
    chance = np.array([float(row[f"probability_{positive}"]) for row in rows])
    truth, predicted = customers(50, 1)["fate"], np.array([row["prediction"] for row in rows])
    assert ((predicted == positive) == (chance >= (threshold or 0.5))).all() and len(set(predicted)) == 2
    expected = {
        "accuracy": sk.accuracy_score(truth, predicted),
        "auc": sk.roc_auc_score(truth == positive, chance),
        "average_precision": sk.average_precision_score(truth == positive, chance),
        "precision": sk.precision_score(truth, predicted, pos_label=positive),
        "recall": sk.recall_score(truth, predicted, pos_label=positive),
        "f1": sk.f1_score(truth, predicted, pos_label=positive),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["confusion"] == sk.confusion_matrix(truth, predicted).tolist()
    assert (result["positive"], result["baselines"]["auc"]) == (positive, 0.5)
    assert result["per_class"][positive]["f1"] == pytest.approx(expected["f1"])


def test_a_probability_as_it_is_written_reaches_itself_as_a_threshold(churn):
    for row in records(printed("predict", *churn)[0])[:4]:
        again = records(printed("predict", *churn, "--threshold", row["probability_leaves"])[0])
        assert row | {"prediction": "leaves"} in again


def test_python_has_the_threshold_and_the_metrics(churn):
    model, data = load_run(churn[0]), customers(50, 1)
    expected = np.where(model.probabilities(data)[:, 0] >= 0.2, "leaves", "stays")
    assert model.predict(data, threshold=0.2).tolist() == expected.tolist()
    found = {"weights": "model.safetensors"} | model.evaluate(data, threshold=0.2)
    assert found == printed_json("eval", *churn, "--threshold=0.2")


def test_one_class_has_no_auc(churn, tmp_path):
    data = write_table(tmp_path / "test.csv", {"calls": [0, 7], "fate": ["stays", "stays"]})
    assert printed_json("eval", churn[0], data)["auc"] is None
    assert "undefined on these rows" in printed("eval", churn[0], data)[0]


@pytest.mark.parametrize(
    ("classes", "given"), [(("0", "1"), "0"), (("FALSE", "TRUE"), "false"), (("-1.5", "2"), "-1.5")]
)
def test_the_positive_class_may_be_a_number_or_a_truth_value(tmp_path, classes, given):
    folder = run(customer_job(tmp_path, classes, train={"steps": 1}), f"data.positive={given}")
    assert printed_json("eval", folder, tmp_path / "train.csv")["positive"] == classes[0]


def test_a_positive_class_or_a_threshold_that_means_nothing_is_refused(churn, tmp_path):
    assert "`goes` is no class of the target" in refusal(customer_job(tmp_path), "data.positive=goes")
    for threshold in ("20", "nan"):
        assert "from 0 to 1" in trainer("predict", *churn, "--threshold", threshold, exit_code=2)
    for target, found in (("kind", "has 3"), ("price", "predicts no classes")):
        job = write_shop_job(tmp_path, target, train={"steps": 1})
        assert "names one of two classes" in refusal(job, "data.positive=1")
        arguments = run(job, out=target), tmp_path / "train.csv", "--threshold=0.3"
        assert found in trainer("eval", *arguments, exit_code=2)
