import numpy as np
import pytest
from safetensors.numpy import save_file

from lockgrad_cli.model.build import build_model
from lockgrad_cli.train.batches import Batches
from lockgrad_cli.train.objectives.base import Objective, minimize
from tests.jobs import (
    MODES,
    assert_close_weights,
    assert_same_run,
    column,
    each_mode,
    linear,
    log_of,
    refusal,
    regression_rows,
    run,
    sets,
    trainer,
    training_of,
    weights_of,
    write_gan,
    write_job,
)

DROPOUT = {"type": "dropout", "p": 0.3}


@each_mode
@pytest.mark.parametrize("loss", ["mse", "sum"])
def test_accumulating_equals_the_large_batch_with_its_dropout_and_its_short_end(tmp_path, mode, loss):
    optimizer = {"type": "momentum", "lr": 0.01, "grad_clip": {"type": "global_norm", "clip_norm": 5}}
    layers = [linear(5), "tanh", DROPOUT, linear(1)]
    job = write_job(tmp_path, layers=layers, loss=loss, optimizer=optimizer, dtype="float64")
    large = run(job, "data.batch_size=15", out="large")
    small = run(job, "data.batch_size=5", "train.accumulate=3", f"mode={mode}")
    np.testing.assert_allclose(column(small, "loss"), column(large, "loss"), rtol=1e-10)
    assert column(small, "epoch") == column(large, "epoch")
    assert_close_weights(small, large)


@pytest.mark.parametrize("updates", ["own", "all"])
def test_a_gan_accumulates_to_the_large_batch_with_its_noise(tmp_path, updates):
    layers = [linear(4), DROPOUT, linear("auto")]
    keys = {"updates": updates, "discriminator_steps": 2}
    job = write_gan(tmp_path, generator=layers, discriminator=layers, keys=keys, dtype="float64")
    large = run(job, "data.batch_size=15", out="large")
    assert_close_weights(run(job, "data.batch_size=5", "train.accumulate=3"), large)


def as_python_loop(monkeypatch):
    """Make each of a step's batches go through the network by itself, written out in the trace."""

    def written_out(batches, function):
        results = [function(batch) for batch in batches]
        return {name: sum(each[name] for each in results) for name in results[0]}

    monkeypatch.setattr(Batches, "sum", written_out)


BRANCHING = {"type": "switch", "cases": [{"when": "sum(x) > 0", "layers": [linear(4), DROPOUT]}]}
STATEFUL = [linear(4), "batch_norm", BRANCHING, linear("auto")]


@pytest.mark.parametrize("kind", ["supervised", "own", "all"])
def test_the_loop_over_batches_keeps_batch_norm_branches_and_batches_of_two_sizes(
    tmp_path, monkeypatch, kind
):
    if kind == "supervised":
        job = write_job(tmp_path, layers=STATEFUL, optimizer="sgd")
    else:
        keys = {"updates": kind, "discriminator_steps": 2, "noise": 3}
        branching = [linear(4), "batch_norm", DROPOUT, linear("auto")]
        job = write_gan(tmp_path, generator=branching, discriminator=STATEFUL, keys=keys, optimizer="sgd")
    settings = ("data.batch_size=5", "train={steps: 2, accumulate: 5}", "dtype=float64")
    eager, graph = (run(job, *settings, f"mode={mode}", out=mode) for mode in ("eager", "graph"))
    assert_same_run(eager, graph)
    as_python_loop(monkeypatch)
    assert_close_weights(graph, run(job, *settings, "mode=graph", out="written out"))


def test_a_repeated_run_of_the_generator_counts_once_in_its_batch_norm(tmp_path):
    job = write_gan(tmp_path, generator=["batch_norm", linear("auto")], keys={"noise": "x"})
    rows = np.load(tmp_path / "data.npz")["x"][:8].reshape(2, 4, -1)
    settings = (
        "data.batch_size=4",
        "data.shuffle=false",
        "train={steps: 1, accumulate: 2, even_batches: false}",
    )
    found = weights_of(run(job, *settings))["batch_norm_1.running_mean"]
    np.testing.assert_allclose(found, 0.09 * rows[0].mean(0) + 0.1 * rows[1].mean(0), atol=1e-6)


def test_a_step_of_a_thousand_batches_has_the_kernels_of_one_of_three_hundred(tmp_path):
    job = write_job(tmp_path, regression_rows(2000), data={"batch_size": 2}, dtype="float64")

    def kernels(count):
        training = training_of(job, "mode=static", f"train.accumulate={count}")
        return len(training.step.backend(**training.example_inputs()[0]).schedule.launches)

    assert kernels(1000) == kernels(300)
    large = run(job, "data.batch_size=2000", out="large")
    assert_close_weights(run(job, "train.accumulate=1000", "mode=static"), large)


def embedding_job(folder, ids, optimizer, steps=3):
    arrays = {"x": np.array(ids), "y": np.linspace(-1, 2, 2 * len(ids), dtype=np.float32).reshape(-1, 2)}
    layers = [{"type": "embedding", "name": "table", "vocab": 5, "dim": 2, "sparse": True, "init": "ones"}]
    return write_job(folder, arrays, layers=layers, optimizer=optimizer, train={"steps": steps})


@each_mode
@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_the_gradients_of_a_repeated_id_are_summed_before_they_are_squared(tmp_path, mode, optimizer):
    job = embedding_job(tmp_path, [3, 3, 3], {"type": optimizer, "lr": 0.1}, steps=1)
    table = weights_of(run(job, f"mode={mode}"))["table.weight"]
    # Either rule's first step is the rate times g / |g|, if g is the sum.
    np.testing.assert_allclose(table, [[1, 1]] * 3 + [[0.9, 0.9], [1, 1]], rtol=1e-5)


@each_mode
@pytest.mark.parametrize(
    "clip", ["{type: global_norm, clip_norm: 0.1}", "{type: norm, clip_norm: 0.1}", "{type: value, max: 0.1}"]
)
def test_clipping_a_sparse_gradient_gives_the_dense_result(tmp_path, mode, clip):
    job = embedding_job(tmp_path, [3, 1, 3, 3], {"type": "sgd", "lr": 0.5})
    dense = run(job, f"optimizer.grad_clip={clip}", "network.layers.0.sparse=false", out="dense")
    assert_close_weights(run(job, f"optimizer.grad_clip={clip}", f"mode={mode}"), dense, 1e-6)


def test_sparse_gradients_accumulate(tmp_path):
    job = embedding_job(tmp_path, [3, 1, 3, 3, 0], {"type": "adam", "lr": 0.1, "lazy_mode": True})
    assert_close_weights(run(job, "data.batch_size=2", "train.accumulate=3"), run(job, out="large"), 1e-6)


@each_mode
def test_a_branch_that_would_give_nan_and_is_not_taken_leaves_the_gradients_finite(tmp_path, mode):
    rows = regression_rows(8) | {"huge": np.full((8, 3), 3e38, np.float32)}
    overflowing = [{"type": "multiply", "with": "huge"}] * 3 + ["layer_norm"]
    switch = {
        "type": "switch",
        "cases": [{"when": "sum(x) > 1000", "layers": overflowing}],
        "default": ["tanh"],
    }
    job = write_job(tmp_path, rows, layers=[linear(3), switch, linear(1)], mode=mode)
    assert all(np.isfinite(values).all() for values in weights_of(run(job)).values())
    run(job, "network.layers.1.cases.0.when=sum(x) < 1000", out="taken", exit_code=1)


def test_frozen_layers_stay_as_they_are(tmp_path):
    job = write_job(tmp_path)
    first = training_of(job).model.module.state_dict()
    last = weights_of(run(job, "network.freeze=[linear_1]"))
    moved = {name for name in last if not np.array_equal(last[name], first[name].array)}
    assert moved == {"linear_2.weight", "linear_2.bias"}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_each_network_has_its_own_optimizer_and_the_discriminator_its_several_updates(tmp_path):
    x, z = np.array([[1.0], [2.0]]), np.array([[0.5], [-1.5]])
    save_file({"g.weight": np.array([[0.7]]), "d.weight": np.array([[-0.4]])}, tmp_path / "first.safetensors")
    job = write_gan(
        tmp_path,
        {"x": x, "z": z},
        generator=[linear(1, name="g", bias=False)],
        discriminator=[linear(1, name="d", bias=False)],
        keys={"noise": "z", "discriminator_steps": 3, "init_from": "first.safetensors"},
        optimizer={"type": "sgd", "lr": 0.1},
        scheduler={"type": "exponential_decay", "gamma": 0.5},
        train={"steps": 2},
        dtype="float64",
    )
    folder = run(job, "network.discriminator.optimizer={type: momentum, lr: 0.3}")

    g, d, velocity, d_losses = 0.7, -0.4, 0.0, []
    for decay in (1, 0.5):
        d_losses.append(-np.log(sigmoid(d * x)).mean() - np.log(sigmoid(-d * g * z)).mean())
        for _ in range(3):
            gradient = ((sigmoid(d * x) - 1) * x).mean() + (sigmoid(d * g * z) * g * z).mean()
            velocity = 0.9 * velocity + gradient
            d -= 0.3 * decay * velocity
        g -= 0.1 * decay * ((sigmoid(d * g * z) - 1) * d * z).mean()
    weights = weights_of(folder)
    np.testing.assert_allclose([weights["g.weight"].item(), weights["d.weight"].item()], [g, d], rtol=1e-12)
    np.testing.assert_allclose(column(folder, "d_loss"), d_losses, rtol=1e-12)


@pytest.mark.parametrize(("updates", "counts"), [("own", [6, 6]), ("all", [12])])
def test_a_gan_advances_its_scheduler_and_logs_once_a_step_though_it_updates_twice(tmp_path, updates, counts):
    job = write_gan(
        tmp_path, keys={"updates": updates}, scheduler={"type": "exponential_decay", "gamma": 0.5}
    )
    lines = log_of(run(job))
    assert [list(line) for line in lines] == [["step", "epoch", "lr", "d_loss", "g_loss"]] * 6
    np.testing.assert_allclose([line["lr"] for line in lines], 0.01 * 0.5 ** np.arange(6))
    training = training_of(job)
    training.advance(6)
    assert [
        each.item() for name, each in training.state.tensors().items() if name.endswith("/count")
    ] == counts


@pytest.mark.parametrize("updates", ["own", pytest.param("all", marks=pytest.mark.slow)])
def test_a_gan_with_dropout_and_batch_norm_is_the_same_in_every_mode(tmp_path, updates):
    layers = [linear(4, bias=False), "batch_norm", "tanh", DROPOUT, linear("auto")]
    job = write_gan(
        tmp_path, generator=layers, discriminator=layers, keys={"updates": updates}, dtype="float64"
    )
    eager, graph, static = (run(job, f"mode={mode}", out=mode) for mode in MODES)
    assert_same_run(graph, eager)
    assert_close_weights(static, eager, 1e-9)


def test_the_generator_runs_once_a_step_under_own_updates(tmp_path):
    rows = regression_rows(8)["x"]
    job = write_gan(tmp_path, {"x": rows, "z": rows + 5}, generator=["batch_norm"], keys={"noise": "z"})
    mean = weights_of(run(job, "train.steps=1"))["batch_norm_1.running_mean"]
    np.testing.assert_allclose(mean, 0.1 * (rows + 5).mean(0), rtol=1e-5)


def test_drawn_noise_is_new_at_each_step(tmp_path):
    job = write_gan(tmp_path, data={"batch_size": 23}, optimizer={"type": "sgd", "lr": 0})
    assert len(set(column(run(job), "g_loss"))) == 6


def test_a_discriminators_rate_cannot_follow_a_generators_rate_of_zero(tmp_path):
    message = refusal(write_gan(tmp_path), "network.generator.optimizer={type: sgd, lr: 0}")
    assert "network.generator" in message
    assert "freeze" in message


class Reconstruction(Objective):
    """An autoencoder, which no code outside this class knows of."""

    loss_name = "error"

    def __init__(self, network, loss, encoding, fields, dtype):
        self.model = self.predictor = build_model(network, encoding, fields, dtype)
        self.networks, self.logits_from, self.metric_names = {"network": self.model}, None, ["error"]

    def error(self, fields):
        return ((self.model(fields) - fields["x"]) ** 2).mean()

    def train_step(self, batches, optimizers, rate):
        error = minimize(lambda batch: batch.run(self.error), batches, optimizers["optimizer"], rate)
        return {"error": error}

    def eval_step(self, fields):
        return {"error": self.error(fields)}


def test_another_objective_trains_validates_and_resumes_with_no_other_change(tmp_path, monkeypatch):
    monkeypatch.setattr("lockgrad_cli.train.objectives.Supervised", Reconstruction)
    job = write_job(tmp_path, layers=[linear(3)], data={"validation": 0.2}, train={"steps": 12})
    whole, resumed = run(job), run(job, "train.steps=6", out="resumed")
    trainer("resume", resumed, *sets("train.steps=12"))
    assert_same_run(whole, resumed)
    errors = column(whole, "val_error")
    assert len(errors) == 4 and errors == sorted(set(errors), reverse=True)
