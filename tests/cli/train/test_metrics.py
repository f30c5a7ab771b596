import math

import numpy as np
import pytest
from sklearn import metrics as sk

from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.data.encoding import FieldInfo
from lockgrad_cli.train.metrics import make_scorer, score, score_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
weighted = pytest.mark.parametrize("weighs", [False, True])


def encoding_of(task, classes=None, shape=(), **keys):
    field = FieldInfo(shape, "int64" if task is Task.CLASSES else "float64")
    names = classes and [str(number) for number in range(classes)]
    return Encoding(task=task, dtype="float64", fields={"y": field}, target="y", classes=names, **keys)


def rows(width, weighs, count=200):
    """Logits with many ties, and weights of which some are 0."""
    generator = np.random.default_rng(0)
    weights = generator.integers(0, 4, count) * 0.7 if weighs else None
    return generator, generator.normal(size=(count, width)).round(1), weights


def counted(truth, predicted, weights, **keys):
    keys |= {"sample_weight": weights, "zero_division": 0}
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, predicted, **keys)
    return {"precision": precision, "recall": recall, "f1": f1}


def expected_for_classes(truth, predicted, ranked, weights, **keys):
    return {
        "accuracy": sk.accuracy_score(truth, predicted, sample_weight=weights),
        "auc": sk.roc_auc_score(*ranked, sample_weight=weights),
        "average_precision": sk.average_precision_score(*ranked, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted, sample_weight=weights),
        **counted(truth, predicted, weights, **keys),
    }


@weighted
@pytest.mark.parametrize("task", [Task.BINARY, Task.CLASSES])
@pytest.mark.parametrize(("share", "threshold"), [(0.3, None), (0.3, 0.5), (0.3, 1), (0, None), (1, 0.2)])
def test_two_classes_are_scored_as_scikit_learn_scores_them(task, weighs, share, threshold):
    generator, logits, weights = rows(1, weighs)
    truth = (generator.random(200) < share).astype(int)
    logits += truth[:, None]
    encoding = encoding_of(task, 2)
    output = logits if task is Task.BINARY else logits * [0, 1]
    yes = encoding.probabilities(output)[:, 1]
    predicted = yes > 0.5 if threshold is None else yes >= threshold
    expected = expected_for_classes(truth, predicted, (truth, yes), weights, average="binary")
    assert score(encoding, output, truth, weights, threshold) == pytest.approx(expected, nan_ok=True)


@weighted
@pytest.mark.parametrize("present", [[0, 1, 2, 3], [0, 1, 3]])
def test_many_classes_have_the_mean_of_each_against_the_rest(weighs, present):
    generator, logits, weights = rows(4, weighs)
    truth, encoding = generator.choice(present, 200), encoding_of(Task.CLASSES, 4)
    logits[np.arange(200), truth] += 1
    ranked = np.eye(4)[truth][:, present], encoding.probabilities(logits)[:, present]
    expected = expected_for_classes(truth, logits.argmax(1), ranked, weights, average="macro")
    assert score(encoding, logits, truth, weights) == pytest.approx(expected)


@weighted
def test_several_yes_or_no_columns_are_averaged(weighs):
    generator, logits, weights = rows(3, weighs)
    truth = (logits + generator.normal(size=logits.shape) > 0.5).astype(float)
    found = score(encoding_of(Task.BINARY, shape=(3,)), logits, truth, weights)
    expected = counted(truth, logits > 0, weights, average="macro") | {
        "accuracy": 1 - sk.hamming_loss(truth, logits > 0, sample_weight=weights),
        "auc": sk.roc_auc_score(truth, logits, sample_weight=weights),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@weighted
@pytest.mark.parametrize(("width", "spread"), [(1, 1), (3, 1), (1, 0)])
def test_numbers_are_scored_in_their_own_units(weighs, width, spread):
    generator, output, weights = rows(width, weighs)
    target = 0.1 + spread * (output + generator.normal(size=output.shape))
    encoding = encoding_of(Task.VALUES, shape=(width,), target_mean=1e9, target_deviation=30.0)
    pair = 30 * target, 30 * output
    expected = {
        "rmse": math.sqrt(sk.mean_squared_error(*pair, sample_weight=weights)),
        "mae": sk.mean_absolute_error(*pair, sample_weight=weights),
        "r2": sk.r2_score(*pair, sample_weight=weights) if spread else 0,
    }
    assert score(encoding, output, target, weights) == pytest.approx(expected)


def test_one_row_has_no_r2():
    assert math.isnan(score(encoding_of(Task.VALUES), np.ones((1, 1)), np.zeros(1))["r2"])


@pytest.mark.parametrize("encoding", [encoding_of(Task.VALUES), encoding_of(Task.BINARY, 2)])
def test_blocks_give_what_all_rows_at_once_give(encoding):
    generator, output, weights = rows(1, True)
    target, scorer = generator.integers(0, 2, 200).astype(float), make_scorer(encoding)
    for part in np.split(np.arange(200), [1, 70]):
        scorer.add(output[part], target[part], weights[part])
    assert scorer.result() == pytest.approx(score(encoding, output, target, weights))


def test_the_logits_of_sequences_and_of_very_many_classes_are_never_held():
    for encoding in (encoding_of(Task.CLASSES, 2, shape=(16,)), encoding_of(Task.CLASSES, 5000)):
        assert "auc" not in score_names(encoding) and not make_scorer(encoding).reads_logits
