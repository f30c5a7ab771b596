import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.jobs import linear, refusal, regression_rows, run, trainer, training_of, weights_of, write_job
from tests.trained_runs import shop_columns, write_shop_job, write_table

STILL = "optimizer={type: sgd, learning_rate: 0}"
TENSORS = {"fc.weight": np.float32([[1], [2], [3]]), "fc.bias": np.float32([4])}


def starting_from(folder, tensors, layers=None):
    save_file(tensors, folder / "init.safetensors")
    network = {"init_from": "init.safetensors", "layers": layers or [linear(1, name="fc")]}
    return write_job(folder, network=network)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_file_gives_the_first_weights_and_may_omit_running_statistics(dtype, tmp_path):
    tensors = TENSORS | {"bn.weight": np.float32([5]), "bn.bias": np.float32([6])}
    layers = [linear(1, name="fc"), {"type": "batch_norm", "name": "bn"}]
    job = starting_from(tmp_path, {name: array.astype(dtype) for name, array in tensors.items()}, layers)
    saved = weights_of(run(job, STILL))
    assert {name: saved[name].tolist() for name in tensors} == {
        name: a.tolist() for name, a in tensors.items()
    }


def test_extra_tensors_are_left_out_with_a_note(tmp_path):
    job = starting_from(tmp_path, TENSORS | {"old.weight": np.ones(2, np.float32)})
    assert "Left out `old.weight`" in trainer("run", job, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (
            {"fc.weight": TENSORS["fc.weight"], "fc.b": TENSORS["fc.bias"]},
            "lacks `fc.bias` (its unused tensors are `fc.b`)",
        ),
        (
            TENSORS | {"fc.weight": np.ones((1, 3), np.float32)},
            "as [1, 3] where the network needs [3, 1] (a linear",
        ),
        (TENSORS | {"fc.bias": np.float32([np.nan])}, "NaN"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tensors, words, tmp_path):
    message = refusal(starting_from(tmp_path, tensors))
    assert "network.init_from" in message
    assert words in message


@pytest.mark.parametrize("name", ["absent.safetensors", "data.npz", "."])
def test_what_holds_no_weights_is_refused(name, tmp_path):
    assert "network.init_from" in refusal(write_job(tmp_path), f"network.init_from={tmp_path / name}")


def test_fine_tuning_takes_the_best_weights_and_may_renew_a_head(tmp_path):
    job = write_job(
        tmp_path, data={"validation": 0.3}, layers=[linear(4, name="body"), linear(1, name="head")]
    )
    earlier = run(job, out="earlier")
    np.savez(tmp_path / "data.npz", x=np.ones((9, 3)), y=np.ones((9, 2)))
    changes = [f"network.init_from={earlier}", "network.layers.1.out=2", STILL]
    assert "network.reinitialize" in refusal(job, *changes)
    tuned = weights_of(run(job, *changes, "network.reinitialize=[head]"))
    np.testing.assert_array_equal(tuned["body.weight"], weights_of(earlier, "best")["body.weight"])
    assert tuned["head.weight"].shape == (4, 2)


def test_fine_tuning_keeps_the_earlier_scaling(tmp_path):
    job = write_shop_job(tmp_path, "price")
    earlier = run(job, out="earlier")
    write_table(tmp_path / "train.csv", shop_columns(20, seed=5))
    tuned = run(job, f"network.init_from={earlier}", STILL)
    assert trainer("predict", tuned, tmp_path / "train.csv") == trainer(
        "predict", earlier, tmp_path / "train.csv"
    )


@pytest.mark.parametrize(
    ("metadata", "transposed"), [({"format": "pt"}, True), ({"format": "pt"}, False), (None, False)]
)
def test_pytorchs_layout_is_understood_for_square_weights_too(metadata, transposed, tmp_path):
    weights = {
        "square.weight": np.arange(9, dtype=np.float32).reshape(3, 3),
        "fc.weight": TENSORS["fc.weight"],
    }
    job = starting_from(
        tmp_path, weights, [linear(3, name="square", bias=False), linear(1, name="fc", bias=False)]
    )
    stored = {name: array.T.copy() if transposed else array for name, array in weights.items()}
    save_file(stored, tmp_path / "init.safetensors", metadata)
    np.testing.assert_equal(weights_of(run(job, STILL)), weights)


def held_out(folder):
    return trainer("predict", folder, "--held-out").splitlines()[1:]


@pytest.mark.parametrize("changes", [[], ["seed=5"], ["seed=5", "data.split=random", "data.validation=0.6"]])
def test_a_random_share_is_kept_from_run_to_run_and_when_resumed(changes, tmp_path):
    job = write_job(tmp_path, data={"validation": 0.3})
    first = run(job, "data.split=random", out="first")
    second = run(job, f"network.init_from={first}", STILL, *changes, out="second")
    third = run(job, f"network.init_from={second}", STILL, "seed=9", out="third")
    trainer("resume", third, "--set=train.steps=7")
    assert held_out(first) == held_out(second) == held_out(third)


@pytest.mark.parametrize(("first", "second"), [("random", "stratified"), ("stratified", "random")])
def test_a_split_that_holds_out_the_earlier_training_rows_is_refused(first, second, tmp_path):
    job = write_job(tmp_path, data={"validation": 0.3})
    start = f"network.init_from={run(job, f'data.split={first}')}"
    assert f'`data.split: "{first}"`' in refusal(job, start, f"data.split={second}")


def test_rows_that_an_earlier_run_may_have_seen_are_not_held_out_in_silence(tmp_path):
    job = write_job(tmp_path, data={"validation": 0.3})
    unvalidated = f"--set=network.init_from={run(job, 'data.validation=null', out='all')}"
    assert "trained on all these rows" in trainer("check", job, unvalidated)
    start = f"network.init_from={run(job, 'data.split=random')}"
    np.savez(tmp_path / "data.npz", **regression_rows(30))
    assert "the data has changed" in refusal(job, start)
    assert "flatters" in trainer("check", job, f"--set={start}", "--set=data.split=stratified")


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoints/step-000000006.safetensors"])
def test_a_file_in_a_run_folder_brings_that_runs_encoding_and_share(name, tmp_path):
    job = write_shop_job(tmp_path, "price")
    changes = ["train.steps=6", "data.validation=0.3"]
    earlier = run(job, *changes, out="earlier")
    start = [f"network.init_from={earlier / name}", "seed=5", *changes]
    assert training_of(job, *start).dataset.fingerprint == training_of(job, *changes).dataset.fingerprint
    np.testing.assert_equal(weights_of(run(job, *start, STILL)), weights_of(earlier))
