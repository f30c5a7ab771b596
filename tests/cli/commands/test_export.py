import importlib.util
import json

import numpy as np
import onnxruntime

from lockgrad_cli import load_run
from lockgrad_cli.data import NewData
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.datasets import saved_encoding
from tests.jobs import linear, run, trainer, weights_of, write_gan, write_job
from tests.trained_runs import CLASSES, moved_run, shop_columns, write_shop_job, write_table


def exported(folder, *options):
    trainer("export", folder, "--onnx", folder.parent / "model.onnx", *options)
    return onnxruntime.InferenceSession(folder.parent / "model.onnx")


def signature(session):
    return {value.name: value.shape for value in (*session.get_inputs(), *session.get_outputs())}


def encoded(folder, path):
    return saved_encoding(RunFolder.open(folder)).read(NewData(path=path, fields=["x"])).fields


def test_a_regression_comes_out_in_its_own_units(tmp_path):
    folder = moved_run(lambda place: write_shop_job(place, "price"), tmp_path)
    session, data = exported(folder), write_table(tmp_path / "new.csv", shop_columns(7, seed=1))
    assert signature(session) == {"x": ["batch", 3], "output": ["batch", 1]}
    np.testing.assert_allclose(
        session.run(None, encoded(folder, data))[0][:, 0], load_run(folder).predict(data), rtol=1e-5
    )


def test_a_classifier_gives_logits_and_names_its_classes(tmp_path):
    folder = run(write_shop_job(tmp_path, "kind"))
    session, data = exported(folder), tmp_path / "train.csv"
    weights = np.exp(session.run(None, encoded(folder, data))[0])
    np.testing.assert_allclose(
        weights / weights.sum(1, keepdims=True), load_run(folder).probabilities(data), atol=1e-5
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES


def test_a_gan_takes_noise_whatever_its_field_was_called(tmp_path):
    arrays = {"x": np.zeros((8, 3)), "z": np.ones((8, 2))}
    for name, noise in (("drawn", 2), ("field", "z")):
        folder = run(
            write_gan(tmp_path, arrays, generator=[linear(3, name="g")], keys={"noise": noise}), out=name
        )
        session, weights, z = exported(folder), weights_of(folder), np.float32([[1, -2]])
        assert signature(session) == {"noise": ["batch", 2], "output": ["batch", 3]}
        np.testing.assert_allclose(
            session.run(None, {"noise": z})[0], z @ weights["g.weight"] + weights["g.bias"], atol=1e-6
        )


def test_a_prebatched_field_of_another_length_keeps_its_shape(tmp_path):
    arrays = {"x": np.ones((2, 4, 3)), "output": np.ones((2, 1), int)}
    layers = [linear(3), {"type": "switch", "cases": [{"when": "sum(output) == 1", "layers": ["relu"]}]}]
    session = exported(
        run(write_job(tmp_path, arrays, data={"prebatched": True}, layers=layers, loss="mean"))
    )
    assert signature(session) == {"x": ["batch", 3], "output": [1], "model_output": ["batch", 3]}


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    folder = run(write_job(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert 'pip install ".[onnx]"' in trainer("export", folder, "--onnx", tmp_path / "a.onnx", exit_code=2)
