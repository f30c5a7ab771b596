"""A table's texts as a pretrained model's tokens, from `init` to the commands that use the run."""

import shutil

import numpy as np
import pytest

from lockgrad import Tensor
from lockgrad.core.random import permutations
from lockgrad_cli.config import load_config
from lockgrad_cli.data import Split
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.train import buckets
from lockgrad_cli.train.datasets import load_data
from tests.encoders import RECORDS, review_columns, write_review_job
from tests.jobs import column, refusal, run, sets, trainer, training_of
from tests.trained_runs import printed_json, write_table


@pytest.fixture
def every_bucket(monkeypatch):
    """Tables this small would otherwise have one length."""
    monkeypatch.setattr(buckets, "_LEAST_PRETRAINED_SAVING", 1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that has been moved, and whose model's folder is gone. New rows lie beside it."""
    folder = tmp_path_factory.mktemp("reviews")
    model = shutil.copytree(RECORDS / "bert", folder / "model")
    job = write_review_job(folder, model, count=80, validation=0.2)
    moved = run(job).rename(folder / "moved")
    shutil.rmtree(model)
    write_table(folder / "new.csv", review_columns(21, seed=1))
    return moved


def test_notes_count_the_cut_texts_and_name_the_unread_columns(tmp_path):
    notes = load_data(load_config(write_review_job(tmp_path, max_tokens=12))).notes
    cut = sum(len(review.split()) + 2 > 12 for review in review_columns(40)["review"])
    assert notes == [
        "Left out `price`: a pretrained model reads only `data.text`.",
        f"Cut {cut} of the 40 texts in reviews.csv to 12 tokens (`data.max_tokens`).",
    ]


@pytest.mark.parametrize(
    ("override", "problem"),
    [
        ("data.features=[price]", "reads only `data.text`"),
        ("data.ids=[price]", "reads only `data.text`"),
        ("data.text=[]", "one text or a pair"),
        ("data.exclude=[review]", "no column that looks like free text"),
        ("data.max_tokens=27", "from 3 to 26"),
        ("data.max_tokens=2", "from 3 to 26"),
        (f"network.model={RECORDS.parent / 'pictures/vit'}", "vit"),
        ("network={type: sequential, layers: [{type: linear, out: 2}]}", "for the tokens of a pretrained"),
    ],
    ids=range(8),
)
def test_what_the_model_cannot_read_is_refused(tmp_path, override, problem):
    assert problem in " ".join(refusal(write_review_job(tmp_path, max_tokens=20), override).split())


def test_roberta_has_two_positions_fewer_than_its_table(tmp_path):
    assert load_data(load_config(write_review_job(tmp_path, RECORDS / "roberta"))).encoding.max_tokens == 24


def test_validation_batches_hold_rows_of_like_length(tmp_path, every_bucket):
    sampler = training_of(write_review_job(tmp_path, count=200, validation=0.5)).validator.loader.sampler
    lengths = [sampler.length_of(rows) for rows in sampler.first_epoch(1)]
    assert lengths == sorted(lengths, reverse=True) and set(lengths) == {8, 16, 24, 26}


def test_predictions_keep_the_order_of_the_rows_and_do_not_depend_on_padding(trained, every_bucket):
    model = TrainedModel.open(trained)
    rows = model.read(trained.parent / "new.csv", model.scored_fields)
    padded = model.apply({name: Tensor(values) for name, values in rows.fields.items()}).numpy()
    np.testing.assert_allclose(np.concatenate([*model.outputs(rows)]), padded, rtol=1e-5, atol=1e-5)
    chances = model.encoding.probabilities(padded)[np.arange(21), rows.fields["label"]]
    loss = model.evaluate(Split.whole(rows.fields), prebatched=False)["loss"]
    assert loss == pytest.approx(-np.log(chances).mean(), rel=1e-4)


def test_explain_shuffles_whole_texts(trained):
    model, new = TrainedModel.open(trained), trained.parent / "new.csv"
    rows, found = model.read(new, model.scored_fields), printed_json("explain", trained, new)
    chances = model.encoding.probabilities(np.concatenate([*model.outputs(rows)]))
    orders = [np.arange(21), *permutations(21, 0, 1 + np.arange(found["shuffles"]))]
    intact, *shuffled = (-np.log(chances[order, rows.fields["label"]]).mean() for order in orders)
    assert found["importance"] == {"review": pytest.approx(np.mean(shuffled) - intact, abs=1e-6)}
    assert found["deviation"] == {"review": pytest.approx(np.std(shuffled, ddof=1), rel=1e-2)}


@pytest.mark.slow
def test_the_modes_agree_over_several_lengths(tmp_path, every_bucket):
    job = write_review_job(tmp_path, RECORDS / "roberta", count=32, buckets=2)
    graph, static = (column(run(job, f"mode={mode}", out=mode), "loss") for mode in ("graph", "static"))
    assert static == pytest.approx(graph, rel=1e-4)


def test_init_writes_a_job_that_scores_pairs(tmp_path):
    columns = review_columns(30) | {"reply": review_columns(30, seed=1)["review"]}
    write_table(tmp_path / "pairs.csv", columns)
    job, model = tmp_path / "job.yaml", RECORDS / "bert"
    options = ["--target", "price", "--pretrained", model, "--out", job]
    trainer("init", "--data", tmp_path / "pairs.csv", *options, *sets("data.exclude=[label]"))
    config = load_config(job)
    assert (config.data.text, config.data.max_tokens) == (["review", "reply"], 26)
    assert config.loss.type_name == "mse" and config.network.lora is None
    folder = run(job, "mode=graph", "train={steps: 3}")
    assert "token_type_ids" in TrainedModel.open(folder).predictor.fields
    assert column(folder, "lr")[-1] == 0
