import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from lockgrad_cli import Classifier, Regressor, load_run
from tests.jobs import run, trainer
from tests.trained_runs import shop_columns

QUICK = {"mode": "graph", "train.steps": 40}


def shop(count=80, seed=0):
    frame = pd.DataFrame(shop_columns(count, seed), index=np.arange(count)[::-1] * 3)
    return frame[["size", "colour"]], frame["kind"], frame["price"]


@pytest.mark.parametrize(("kind", "place"), [(Classifier, 1), (Regressor, 2)])
def test_an_estimator_is_the_three_commands(tmp_path, kind, place):
    x, y, new = shop()[0], shop()[place], shop(20, 1)[0]
    x.assign(**{y.name: y}).to_csv(tmp_path / "shop.csv", index=False)
    trainer("init", "--data", tmp_path / "shop.csv", "--target", y.name, "--out", tmp_path / "job.yaml")
    commands = load_run(run(tmp_path / "job.yaml", "mode=graph", "train.steps=5"))
    model = kind(settings=QUICK | {"train.steps": 5}).fit(x, y)
    assert model.predict(new).tolist() == commands.predict(new).tolist()
    if kind is Classifier:
        assert (model.predict_proba(new) == commands.probabilities(new)).all()


def test_a_frame_of_any_types_is_fitted_in_silence_and_pickles_with_no_file_left(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x, kind, _ = shop()
    x = x.assign(
        y=pd.Categorical(np.arange(80) % 4),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(80) * 7 % 31, "D"),
        stock=pd.array([None, 1, 5, 2, 7] * 16, "Int64"),
        band=pd.cut(np.arange(80) % 9, 3),
    )
    labels = kind.replace({"-1": "NA", "=1+1": "1.0", "plain, with a comma": "1"}).to_numpy()
    model = Classifier(settings=QUICK).fit(x, labels)
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.predict_proba(x) == model.predict_proba(x)).all()
    assert restored.score(x.assign(colour="green"), labels) > 0.8
    assert model.classes_.tolist() == ["1", "1.0", "NA"]
    kinds = {column.name: column.role for column in model._run.model.encoding.describe()}
    assert [kinds[name] for name in x] == ["number", "category", "category", "date", "number", "category"]
    assert any("alone gives" in note for note in model.notes_)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_weights_decide_between_rows_that_disagree_and_may_leave_a_class_out():
    x, y = np.random.default_rng(0).normal(size=(90, 1)), np.array([*"abc"] * 30)
    model = Classifier(learning_rate=0.02, settings=QUICK).fit(x, y, sample_weight=[0, 1, 9] * 30)
    assert model.predict_proba(x).mean(axis=0) == pytest.approx([0, 0.1, 0.9], abs=0.08)


def test_several_targets_are_numbers_even_if_they_have_few_values():
    x, _, price = shop()
    y = pd.DataFrame({"price": price, "red": (x["colour"] == "red") * 10})
    predicted = Regressor(learning_rate=0.02, settings=QUICK).fit(x, y).predict(x)
    assert (np.abs(predicted - y).mean() < 0.3 * y.std()).all()


def test_a_search_over_a_pipeline_finds_the_rate_that_learns():
    x = np.random.default_rng(0).normal(size=(60, 2))
    pipeline = make_pipeline(StandardScaler(), Regressor(settings=QUICK | {"train.steps": 20}))
    search = GridSearchCV(pipeline, {"regressor__learning_rate": np.array([1e-7, 1e-2])}, cv=2, refit=False)
    assert search.fit(x, 100 + x[:, 0]).best_params_ == {"regressor__learning_rate": 1e-2}
    assert search.best_score_ > 0.5


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"optimiser.lr": 1}, "optimizer"),
        ({"data.path": "other.csv"}, "cannot hold `data.path`"),
        ({"data.exclude": ["sise"]}, "^the data.*did you mean `size`"),
    ],
)
def test_a_refusal_is_a_value_error_and_leaves_no_model(settings, problem):
    x, _, price = shop()
    model = Regressor(settings=settings)
    with pytest.raises(ValueError, match=problem):
        model.fit(x, price)
    with pytest.raises(NotFittedError):
        model.predict(x)


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import lockgrad_cli; lockgrad_cli.Classifier"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install ".[sklearn]"' in result.stderr


@pytest.mark.slow
def test_compiled_fits_run_in_worker_processes():
    x, kind, _ = shop()
    assert cross_val_score(Classifier(n_jobs=1), x, kind, cv=2, n_jobs=2).min() > 0.9


# In float32, a row's last bits depend on the size of its batch, which the checks on subsets would see.
CHECKED = {"mode": "eager", "dtype": "float64", "train.steps": 12}
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "copies of rows change the batches and the held-out rows"
}


@pytest.mark.slow
@parametrize_with_checks(
    [kind(learning_rate=0.02, settings=CHECKED) for kind in (Classifier, Regressor)],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_columns_must_be_those_of_the_fit():
    check_dataframe_column_names_consistency("Regressor", Regressor(settings=CHECKED))
