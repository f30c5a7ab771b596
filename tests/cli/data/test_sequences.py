import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from lockgrad_cli.train.batches import BatchSampler
from lockgrad_cli.train.buckets import choose_buckets
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    linear,
    refusal,
    run,
    sets,
    summary_of,
    trainer,
    training_of,
    write_job,
)
from tests.ranks import assert_close_runs, on
from tests.trained_runs import printed, printed_json, records

LENGTHS = np.array([1, 3, 20, 5, 8, 2, 17, 6, 4, 7, 19, 3, 5, 2, 18, 6, 1, 4])
ROWS = [np.random.default_rng(row).integers(1, 9, length).tolist() for row, length in enumerate(LENGTHS)]
TAGS = [[token % 3 for token in row] for row in ROWS]
LABELS = [row[0] % 2 for row in ROWS]
BODY = [{"type": "embedding", "vocab": 9, "dim": 4}, "positions", "attention", {"type": "dropout", "p": 0.1}]


def write_lines(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    return path


def padded(rows, length, value, left=False):
    fillers = [[value] * (length - len(row)) for row in rows]
    return np.array([more + row if left else row + more for row, more in zip(rows, fillers, strict=True)])


def job_of(folder, target=LABELS, arrays=None, layers=None, **data):
    write_lines(folder / "rows.jsonl", x=ROWS, y=target, note=["a word"] * len(ROWS))
    head = ["pool", linear("auto")] if target is LABELS else [linear("auto")]
    data = {"path": "data.npz" if arrays else "rows.jsonl", "batch_size": 4, "validation": 0.2, **data}
    sections = {"loss": "cross_entropy", "dtype": "float64", "train": {"steps": 5}}
    return write_job(folder, arrays, data=data, layers=layers or BODY + head, **sections)


@pytest.mark.parametrize(
    ("arrays", "keys"),
    [
        ({"x": padded(ROWS, 20, 0), "y": padded(TAGS, 20, 7)}, {"padding": 0}),
        ({"x": padded(ROWS, 33, -1, left=True), "y": padded(TAGS, 33, -100, left=True)}, {"padding": -1}),
        ({"x": padded(ROWS, 25, 3), "y": padded(TAGS, 25, np.nan), "n": LENGTHS}, {"lengths": "n"}),
        ({"x": padded(ROWS, 21, 3), "y": padded(TAGS, 21, 0), "x_mask": padded(ROWS, 21, 0) > 0},
         {"lengths": {"x": "x_mask"}}),
    ],
)  # fmt: skip
def test_however_the_rows_are_padded_the_run_is_the_same(tmp_path, arrays, keys):
    lists = run(job_of(tmp_path, TAGS), out="lists")
    assert_same_run(run(job_of(tmp_path, TAGS, arrays, **keys)), lists)


def test_parquet_lists_load_as_json_ones_do(tmp_path):
    job = job_of(tmp_path)
    pyarrow.parquet.write_table(pa.table({"x": ROWS, "y": LABELS}), path := tmp_path / "rows.parquet")
    assert training_of(job, f"data.path={path}").dataset.fingerprint == training_of(job).dataset.fingerprint


def test_a_loss_for_each_token_and_its_scores_count_the_real_tokens_alone(tmp_path):
    folder = run(job_of(tmp_path, TAGS, validation={"path": "rows.jsonl"}))
    lines, tags = records(printed("predict", folder, tmp_path / "rows.jsonl")[0]), np.concatenate(TAGS)
    assert [(int(line["index"]), int(line["token"])) for line in lines] == [
        (row, place) for row, length in enumerate(LENGTHS) for place in range(length)
    ]
    chances = [float(line[f"probability_{tag}"]) for line, tag in zip(lines, tags, strict=True)]
    scores = printed_json("eval", folder, tmp_path / "rows.jsonl")
    assert scores["loss"] == pytest.approx(-np.log(chances).mean())
    assert scores["loss"] == pytest.approx(summary_of(folder)["best"]["val_loss"])
    assert scores["accuracy"] == pytest.approx(np.mean([int(line["prediction"]) for line in lines] == tags))
    assert scores["baseline"] == pytest.approx(np.bincount(tags).max() / len(tags))
    assert np.sum(scores["confusion"]) == len(tags)
    assert "different lengths" in " ".join(
        trainer("explain", folder, tmp_path / "rows.jsonl", exit_code=2).split()
    )


def test_sequences_of_numbers_have_their_error_over_the_real_tokens(tmp_path):
    layers = [{"type": "reshape", "shape": [-1, 1]}, linear("auto")]
    folder = run(job_of(tmp_path, TAGS, layers=layers), "loss=mse")
    lines = records(printed("predict", folder, tmp_path / "rows.jsonl")[0])
    errors = np.array([float(line["prediction"]) for line in lines]) - np.concatenate(TAGS)
    scores = printed_json("eval", folder, tmp_path / "rows.jsonl")
    assert [scores["loss"], scores["rmse"] ** 2] == pytest.approx([np.mean(errors**2)] * 2)


def test_a_row_is_predicted_alike_alone_among_others_and_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = run(job_of(tmp_path), "dtype=float32")
    among = records(printed("predict", folder, tmp_path / "rows.jsonl")[0])
    [alone] = records(printed("predict", folder, write_lines(tmp_path / "one.jsonl", x=ROWS[1:2]))[0])
    assert float(alone["probability_1"]) == pytest.approx(float(among[1]["probability_1"]), rel=1e-5)
    trainer("export", folder, "--onnx", path := tmp_path / "model.onnx")
    inputs = {"x": padded(ROWS, 20, 5), "x_mask": padded(ROWS, 20, 0) > 0}
    [logits] = onnxruntime.InferenceSession(path).run(None, inputs)
    expected = [float(line["probability_1"]) for line in among]
    np.testing.assert_allclose(1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), expected, rtol=1e-5)


def test_buckets_survive_accumulation_and_a_resume(tmp_path):
    job = job_of(tmp_path, TAGS)
    assert len(training_of(job).example_inputs()) > 2
    whole = run(job, out="whole")
    assert_close_weights(run(job, "data.batch_size=2", "train.accumulate=2", out="parts"), whole)
    trainer("resume", resumed := run(job, "train.steps=2"), *sets("train.steps=5"))
    assert_same_run(resumed, whole)


@pytest.mark.slow
def test_buckets_agree_in_every_mode_and_on_any_ranks(tmp_path):
    job = job_of(tmp_path, TAGS, validation=None, batch_size=6)
    trainer("compare", "mode=eager", "mode=static", job)
    assert_close_runs(run(job, on(2), out="ranks"), run(job))


def test_all_the_buckets_take_turns_in_one_arena(tmp_path):
    training = training_of(job_of(tmp_path), "mode=static")
    backends = [training.step.backend(**example) for example in training.example_inputs()]
    assert len({backend.scratch_bytes for backend in backends}) > 2
    assert len({id(backend.arena) for backend in backends}) == 1


@pytest.mark.gpu
def test_buckets_train_on_a_gpu_as_on_the_cpu(tmp_path):
    job = job_of(tmp_path, TAGS, validation=None, batch_size=6)
    assert_close_runs(run(job, "device=cuda", "mode=static", out="gpu"), run(job))


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("even", [False, True])
def test_an_epoch_shows_each_row_once_in_a_shape_that_was_announced_and_fits_it(seed, even):
    lengths = np.random.default_rng(0).choice([8, 24, 64], 203, p=[0.7, 0.25, 0.05])
    sampler, epochs, done = BatchSampler(np.arange(203), 10, seed, even, lengths), [[], []], 0
    tokens = 0
    while done < 2 * sampler.steps_per_epoch:
        rows = sampler.following(done, sampler.steps_per_epoch - done % sampler.steps_per_epoch)
        length = sampler.length_of(rows)
        assert (rows.shape[1], length) in sampler.shapes()
        assert lengths[rows].max() <= length
        epochs[done // sampler.steps_per_epoch] += rows.ravel().tolist()
        done, tokens = done + len(rows), tokens + rows.size * length
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(203))
    assert (epochs[0] == epochs[1]) == (seed is None)
    assert seed is None or tokens < 1.4 * 2 * lengths.sum()


def test_buckets_are_few_and_each_spares_much_padding():
    lengths = np.repeat([5, 30, 31, 100, 499], [500, 300, 100, 50, 1])
    assert choose_buckets(lengths, 4, 499).tolist() == [8, 32, 104, 499]
    assert choose_buckets(lengths, 2, 499).tolist() == [32, 499]
    assert choose_buckets(np.arange(90, 101), 4, 100).tolist() == [100]


def test_max_tokens_shortens_rows_and_says_so(tmp_path):
    dataset = training_of(job_of(tmp_path, TAGS, max_tokens=8)).dataset
    np.testing.assert_array_equal(dataset.training.fields["y"], padded([row[:8] for row in TAGS], 8, 0))
    assert any("first 8 tokens of 4 longer rows" in note for note in dataset.notes)


MODEL = """
from lockgrad import nn

class Net(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(9, 2)

    def forward(self, x, x_mask):
        return nn.Pool("mean")(self.table(x), x_mask)
"""


def test_a_python_model_gets_the_mask_and_must_take_it(tmp_path):
    job, model = job_of(tmp_path), tmp_path / "model.py"
    python = f"network={{type: python, factory: '{model}:Net'}}"
    model.write_text(MODEL)
    assert_close_weights(run(job, python, "data.shuffle=false", out="buckets"),
                         run(job, python, "data.shuffle=false", "data.buckets=1"))  # fmt: skip
    model.write_text(MODEL.replace(", x_mask", ""))
    assert "must take `x_mask` too" in " ".join(refusal(job, python).split())


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"target": [row[1:] for row in TAGS]}, "not as long as any input's"),
        ({"target": [None, *LABELS[1:]]}, "`y` has blanks"),
        ({"layers": [*BODY, linear(2)]}, "add a `pool`"),
        ({"target": TAGS, "layers": [*BODY, "pool", linear(20)]}, "no output for each token"),
        ({"lengths": "y_missing", "arrays": {"x": padded(ROWS, 20, 0), "y": LABELS}}, "no such field"),
        ({"lengths": "n", "arrays": {"x": padded(ROWS, 20, 0), "y": LABELS, "n": LENGTHS + 1}}, "0 to 20"),
        ({"buckets": 2, "arrays": {"x": padded(ROWS, 20, 0), "y": LABELS}}, "say how they are padded"),
        ({"padding": {"tokens": 0}}, "has no field `tokens`"),
    ],
)
def test_rows_that_do_not_fit_are_refused(tmp_path, keys, said):
    assert said in " ".join(refusal(job_of(tmp_path, **keys)).split())
