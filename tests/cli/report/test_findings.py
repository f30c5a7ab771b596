"""The part of the report that is about a model, for each kind of run."""

import re
import shutil
from collections import Counter

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.inference.evaluation import Confusion
from lockgrad_cli.report.findings import Cases, TargetScores
from lockgrad_cli.report.panels import calibration_points
from lockgrad_cli.report.wording import share, verdict
from tests.jobs import linear, run, sets, summary_of, trainer, write_gan
from tests.pages import Page
from tests.trained_runs import printed_json, shop_columns, write_config, write_shop_job, write_table

YES, NO = "<img src=x> $y^$", "no"


def reported(*arguments):
    """The page, and its text on one line."""
    out = arguments[0].parent / "report.html"
    trainer("report", *arguments, "--out", out)
    page = Page(out.read_text(encoding="utf-8"))
    return page, " ".join(" ".join(page.texts).split())


def churn_job(folder, **sections):
    generator = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        calls, noise = generator.integers(0, 9, 120), generator.random(120).round(2)
        left = np.where(calls + generator.normal(size=120) > 5.5, YES, NO)
        write_table(folder / name, {"noise": noise, "<b>calls": calls, "left": left})
    data = {"type": "table", "path": "train.csv", "target": "left", "positive": YES}
    return write_config(folder, data | {"validation": {"path": "test.csv"}}, **sections)


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    return run(churn_job(tmp_path_factory.mktemp("churn"), train={"steps": 20}))


@pytest.mark.parametrize("options", [pytest.param([], marks=pytest.mark.slow), ["--threshold=0.2"]])
def test_it_leads_with_evals_score_against_the_baseline(churn, options):
    (page, text), result = (
        reported(churn, *options),
        printed_json("eval", churn, churn.parent / "test.csv", *options),
    )
    accuracy, baseline = share(result["accuracy"]), share(result["baseline"])
    assert f"gets “left” right {accuracy} of the time, against {baseline} for always answering “no”." in text
    (hit, missed), (false_alarms, rest) = result["confusion"]
    assert f"{YES} {hit} {missed} {NO} {false_alarms} {rest}" in text
    flagged = share((hit + false_alarms) / 120)
    assert f"(in use) {flagged} {share(result['precision'])} {share(result['recall'])}" in text
    order = [
        "for always answering",
        "(ROC)",
        "Precision against recall",
        "Calibration",
        "Which columns matter",
    ]
    places = [text.index(each) for each in order]
    assert places == sorted(places) and re.search(r"<b>calls \+\S+ noise", text)
    assert "img" not in page.tags


@pytest.mark.slow
def test_the_monitored_metric_leads(tmp_path):
    folder = run(churn_job(tmp_path, train={"steps": 20}), "train.monitor=auc")
    auc = summary_of(folder)["best"]["val_auc"]
    assert f"(AUC) for “left” is {auc:.3f}, against 0.500" in reported(folder)[1]


@pytest.mark.slow
def test_when_the_data_has_moved_it_says_what_is_missing(tmp_path):
    folder = run(write_shop_job(tmp_path, "price"), "data.validation=0.3")
    headline = re.search("The model predicts “price”.*?average.", reported(folder)[1])[0]
    moved = shutil.move(tmp_path / "train.csv", tmp_path / "moved.csv")
    text = reported(folder)[1]
    assert headline in text and "lacks the charts" in text and "train.csv is not there" in text
    assert "Predicted against true" not in text
    assert "Predicted against true" in reported(folder, *sets(f"data.path={moved}"))[1]
    assert "no such" in trainer(
        "report", folder, "--data", tmp_path / "train.csv", "--out", tmp_path / "x.html", exit_code=2
    )


@pytest.mark.slow
def test_a_run_that_held_nothing_out_is_scored_only_on_given_data(tmp_path):
    folder = run(write_shop_job(tmp_path, "kind"))
    assert "has not been tested on unseen rows" in reported(folder)[1]
    text = reported(folder, "--data", tmp_path / "train.csv")[1]
    assert "60 rows of train.csv" in text and "this run trained on" in text and "Class by class" in text


@pytest.mark.slow
def test_each_of_several_targets_has_its_verdict(tmp_path):
    folder = run(write_shop_job(tmp_path, "price"), "data.target=[price, kind]", "data.validation=0.3")
    test = write_table(tmp_path / "test.csv", shop_columns(20, 1))
    text, result = reported(folder, "--data", test)[1], printed_json("eval", folder, test)
    assert "predicts “price” with" in text and f"gets “kind” right {share(result['accuracy_kind'])}" in text


@pytest.mark.slow
def test_a_gan_and_a_model_of_text_show_what_they_make(tmp_path):
    text = reported(run(write_gan(tmp_path, data={"validation": 0.3}), out="gan"))[1]
    assert "judge it by its samples" in text and "x_1 x_2 x_3" in text
    (tmp_path / "text.txt").write_text("abc" * 100)
    data = {"type": "text", "path": "text.txt", "context": 4, "validation": 0.2}
    network = {"layers": [{"type": "embedding", "dim": 4}, linear("auto")]}
    text = reported(run(write_config(tmp_path, data, network)))[1]
    assert "guesses the next character right 100% of the time" in text and "abcabcabc" in text


@pytest.mark.parametrize(("copies", "badge"), [(1, "Too close to call"), (30, "Better than a simple guess")])
def test_a_lead_that_could_be_chance_is_not_called_better(copies, badge):
    keys = {"dtype": "float32", "fields": {}, "target": "y"}
    counts = Counter({(0, 0): 8 * copies, (0, 1): 2 * copies, (1, 1): 3 * copies, (1, 0): 2 * copies})
    encoding, confusion = (
        Encoding(task=Task.CLASSES, classes=["a", "b"], **keys),
        Confusion(["a", "b"], [], counts),
    )
    classes = TargetScores("y", encoding, {"accuracy": 11 / 15}, {"accuracy": 10 / 15}, [0], confusion)
    truth, output = np.tile([[1.0, -1, 1], [0.8, -0.8, -0.3]], copies)[..., None]
    cases = Cases(output, truth, np.ones(len(truth)))
    numbers = TargetScores(
        "y", Encoding(task=Task.VALUES, **keys), {"rmse": 0.768}, {"rmse": 1}, [0], cases=cases
    )
    assert verdict(classes, None).badge == verdict(numbers, None).badge == badge


def test_calibration_is_scikit_learns_by_quantiles():
    generator = np.random.default_rng(0)
    stated = generator.beta(1, 3, 600).round(2)
    happened = generator.random(600) < stated
    expected = calibration_curve(happened, stated, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(calibration_points(stated, happened, np.ones(600)), expected[::-1])


def test_a_share_reads_as_none_or_all_only_if_it_is():
    assert [share(each) for each in (0, 1, 0.5, 0.99996, 0.0002)] == [
        "0%",
        "100%",
        "50.0%",
        "99.996%",
        "0.02%",
    ]
