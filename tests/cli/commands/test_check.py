import numpy as np
import pytest

from lockgrad_cli.init.examples import find_example
from tests.jobs import linear, regression_rows, trainer, write_job
from tests.trained_runs import printed_json, shop_columns, write_config, write_shop_job, write_table


def lines(*arguments):
    return [" ".join(line.split()) for line in trainer("check", *arguments).splitlines()]


def test_it_lists_layers_shapes_and_counts_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = lines(write_job(tmp_path), "--set=network.freeze=[linear_1]")
    assert "linear_1 linear [8, 5] 3×5 + 5 (frozen) 20" in shown
    assert "tanh_1 tanh [8, 5]" in shown
    assert "total (20 frozen) 26" in shown
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "job.yaml"]


def test_json_has_the_same_facts(tmp_path):
    result = printed_json("check", write_job(tmp_path, data={"validation": 0.25}))
    assert (result["training_rows"], result["validation_rows"], result["parameters"]) == (17, 6, 26)
    assert result["layers"][2] == {
        "network": "network",
        "name": "linear_2",
        "type": "linear",
        "shape": [8, 1],
        "parameters": 6,
    }
    assert result["memory_bytes"] > 3 * 26 * 4


def test_it_shows_what_was_fitted_on_a_table(tmp_path):
    assert any(
        line.startswith("colour") and "`blue`, `red`" in line
        for line in lines(write_shop_job(tmp_path, "kind"))
    )


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("branch", ["when sum(y) == 2:", "default:", "add_1 add with x [8, 32]"]),
        ("gan", ["Generator", "total 4,417", "Discriminator", "total 97"]),
        ("python", ["model Reader", "head Linear 128×10 + 10 1,290"]),
    ],
)
def test_it_shows_every_kind_of_network(example, expected):
    assert set(expected) <= set(lines(find_example(example), "--set=mode=graph"))


def test_emit_writes_the_graph_and_the_code(tmp_path):
    trainer("check", write_job(tmp_path), "--emit", tmp_path / "out" / "step")
    assert "# linear_1" in (tmp_path / "out" / "step" / "graph.txt").read_text()
    assert any("define " in path.read_text() for path in (tmp_path / "out" / "step").glob("*.ll"))


def test_a_network_too_large_for_memory_is_refused_with_the_estimate(tmp_path):
    job = write_job(tmp_path, layers=[linear(10**7), linear(10**7), linear(1)])
    assert "PB of memory" in trainer("check", job, exit_code=2)


def test_it_looks_at_init_from(tmp_path):
    message = trainer("check", write_job(tmp_path), "--set=network.init_from=absent.safetensors", exit_code=2)
    assert "network.init_from" in message


def test_it_warns_of_what_is_seldom_meant(tmp_path):
    arrays = {"x": regression_rows(6)["x"], "y": np.arange(6) % 2}
    layers = [{"type": "concat", "with": "y"}, linear(2), "softmax"]
    first, second = printed_json("check", write_job(tmp_path, arrays, layers=layers, loss="cross_entropy"))[
        "warnings"
    ]
    assert "`softmax_1`" in first
    assert "reads the target `y`" in second
    (tmp_path / "text.txt").write_text("abc" * 9)
    network = {"layers": [{"type": "embedding", "dim": 3}, {"type": "attention", "causal": False}]}
    job = write_config(tmp_path, {"type": "text", "path": "text.txt", "context": 4}, network)
    assert "causal: true" in printed_json("check", job)["warnings"][0]


def text_job(folder, layers):
    (folder / "text.txt").write_text("abc" * 9)
    network = {"layers": [{"type": "embedding", "dim": 4}, *layers, linear(3)]}
    return write_config(folder, {"type": "text", "path": "text.txt", "context": 4}, network)


@pytest.mark.parametrize(
    "layers",
    [
        ["transpose", {"type": "conv1d", "out": 3, "kernel": 3, "padding": "same"}, "transpose"],
        [{"type": "conv1d", "out": 4, "kernel": 3, "padding": "causal"}],
        [{"type": "gru", "hidden": 2, "bidirectional": True}],
        [{"type": "group_norm", "groups": 2}],
        ["pool", {"type": "reshape", "shape": [1, 4]}, {"type": "add", "with": "embedding_1"}],
    ],
)
def test_a_layer_that_reads_ahead_in_a_text_is_refused(tmp_path, layers):
    assert "would see the characters" in trainer("check", text_job(tmp_path, layers), exit_code=2)


def test_a_convolution_of_a_text_is_causal_by_default(tmp_path):
    job = text_job(tmp_path, ["transpose", {"type": "conv1d", "out": 3, "kernel": 3}, "transpose"])
    assert not printed_json("check", job)["warnings"]


def test_run_warns_of_all_that_check_does(tmp_path):
    write_table(tmp_path / "train.csv", shop_columns(20))
    data = {"type": "table", "path": "train.csv", "target": "kind", "ids": ["colour"]}
    job = write_config(tmp_path, data, {"layers": [linear("auto"), "softmax"]}, train={"steps": 1})
    warnings = printed_json("check", job)["warnings"]
    assert ["`softmax_1`" in warnings[0], "id column `colour`" in warnings[1]] == [True, True]
    shown = " ".join(trainer("run", job, "--out", tmp_path / "run").split())
    assert all(warning in shown for warning in warnings)


def test_emit_replaces_its_own_files_and_no_others(tmp_path):
    job, folder = write_job(tmp_path), tmp_path / "step"
    folder.mkdir()
    (folder / "schedule.txt").write_text("Monday: dentist")
    assert "--force" in trainer("check", job, "--emit", folder, exit_code=2)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [
        ("schedule.txt", "Monday: dentist")
    ]
    trainer("check", job, "--emit", folder, "--force")
    trainer("check", job, "--emit", folder, "--set=network.layers.0.name=first")
    assert "# first" in (folder / "graph.txt").read_text()


@pytest.mark.parametrize(("length", "warns"), [(4, True), (5, False), (None, False)])
def test_a_cosine_that_rises_again_gets_a_warning(tmp_path, length, warns):
    job = write_job(tmp_path, scheduler={"type": "cosine_annealing_decay", "T_max": length})
    assert ("rises again" in " ".join(lines(job))) == warns
