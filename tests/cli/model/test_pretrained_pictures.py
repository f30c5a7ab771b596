"""ResNet and ViT against what `reference/transformers/record_pictures.py` recorded."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

from lockgrad import Tensor, no_grad
from lockgrad.errors import ArgumentError
from lockgrad.nn import BatchNorm, Flatten
from lockgrad.nn.functional import cross_entropy
from lockgrad_cli.config import PretrainedNetwork
from lockgrad_cli.data import Images, LoadOptions, Task
from lockgrad_cli.model.hub import model_files, weight_paths
from lockgrad_cli.model.pretrained import build_pretrained, pretrained_tensors
from tests.jobs import refusal, run, summary_of, trainer, weights_of

RECORDS = Path(__file__).parents[2] / "reference/transformers/pictures"
MODELS = ["resnet_basic", "resnet_bottleneck", "resnet_early_strides", "vit"]


def loaded(model):
    files = model_files(str(model))
    dataset = Images(path=RECORDS / "data").load(LoadOptions(task=Task.CLASSES, pretrained=files))
    module = build_pretrained(PretrainedNetwork(model=files.name), dataset.encoding)
    tensors, _ = pretrained_tensors(module, dataset.encoding)
    module.load_state_dict({name: tensor[()] for name, tensor in tensors.items()}, strict=False)
    return module, *(Tensor(dataset.training.fields[name][:]) for name in "xy")


@pytest.mark.parametrize("name", MODELS)
def test_pixels_scores_gradients_and_statistics_are_those_of_transformers(name):
    (module, x, y), expected = loaded(RECORDS / name), load_file(RECORDS / name / "expected.safetensors")
    np.testing.assert_allclose(module.pixels(x).numpy(), expected["pixels"], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(module.eval()(x).numpy(), expected["scores"], rtol=1e-5, atol=1e-5)
    loss = cross_entropy(module.train()(x), y)
    loss.backward()
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-5)
    gradients = {name: parameter.grad for name, parameter in module.named_parameters().items()}
    for ours, tensor in (gradients | module.named_buffers()).items():
        values = tensor.numpy().T if ours in module.transposed() else tensor.numpy()
        np.testing.assert_allclose(values, expected[module.stored_name(ours)], 1e-4, 1e-5, err_msg=ours)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), json.loads((RECORDS / "real.json").read_text()).items())
def test_a_real_model_gives_the_features_that_transformers_does(name, expected):
    try:
        weight_paths(model_files(name))
    except ArgumentError as error:
        pytest.skip(f"cannot fetch the model: {error}")
    module, x, _ = loaded(name)
    module.classifier = Flatten()
    with no_grad():
        np.testing.assert_allclose(module.eval()(x[:1]).numpy()[0, :8], expected, atol=1e-4)


def test_the_unbiased_running_variance_counts_only_the_places_of_a_mask():
    norm = BatchNorm(1, unbiased=True)
    norm(Tensor([[[1.0, 2.0, 9.0]], [[6.0, 9.0, 9.0]]]), Tensor([[1, 1, 0], [1, 0, 0]]))
    assert norm.running_var.item() == pytest.approx(0.9 + 0.1 * np.var([1, 2, 6], ddof=1))


def job_for(folder, name, **settings):
    """The job that `init` writes for a copy of a tiny model, with these settings in its config.json."""
    model = shutil.copytree(RECORDS / name, folder / "model")
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | settings))
    trainer("init", "--data", RECORDS / "data", "--pretrained", model, "--out", folder / "job.yaml")
    return folder / "job.yaml"


def predictions(folder):
    trainer("predict", folder, RECORDS / "data", "--out", folder / "predictions.csv")
    return np.loadtxt(folder / "predictions.csv", delimiter=",", skiprows=1, usecols=(-3, -2, -1))


@pytest.mark.parametrize(
    ("name", "change"), [("resnet_basic", "data.size=12"), ("vit", "network.lora={rank: 2}")]
)
def test_the_recipe_trains_and_both_exports_agree_with_predict(name, change, tmp_path):
    folder = run(job_for(tmp_path, name), "mode=graph", "train={steps: 3}", change)
    predicted = predictions(folder)
    trainer("export", folder, "--hf", tmp_path / "hf")
    trainer("export", folder, "--onnx", tmp_path / "model.onnx")
    module, x, _ = loaded(tmp_path / "hf")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for scores in (module.eval()(x), Tensor(session.run(None, {"x": x.numpy()})[0])):
        np.testing.assert_allclose(scores.softmax().numpy(), predicted, atol=1e-5)
    untrained = Tensor(load_file(RECORDS / name / "expected.safetensors")["scores"]).softmax().numpy()
    assert np.abs(predicted - untrained).max() > 1e-3


def test_batch_norm_trains_unless_it_is_frozen(tmp_path):
    folder = run(job_for(tmp_path, "resnet_basic"), "mode=graph", "train={steps: 1}", "network.freeze=[stem]")
    trainer("export", folder, "--hf", tmp_path / "hf")
    before, after = weights_of(tmp_path / "model"), weights_of(tmp_path / "hf")
    for name in filter(lambda name: "running" in name, before):
        assert np.array_equal(before[name], after[name]) == ("embedder" in name), name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet_bottleneck", "vit"])
def test_all_modes_give_the_same_run(name, tmp_path):
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    job, keys = job_for(tmp_path, name, **dropout), ("dtype=float64", "train={steps: 2}")
    eager, static = (run(job, *keys, f"mode={mode}", out=mode) for mode in ("eager", "static"))
    assert summary_of(static)["final"]["loss"] == pytest.approx(summary_of(eager)["final"]["loss"], rel=1e-9)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("vit", "data.size=16", "takes only pictures of 8×12"),
        ("vit", "data.channels=1", "must be 3"),
        ("resnet_basic", "data.size=[8, 12]", "square pictures"),
        ("resnet_basic", "network.lora={rank: 2}", "use `freeze`"),
    ],
)
def test_a_key_that_does_not_suit_the_model_is_refused(name, change, message, tmp_path):
    assert message in refusal(job_for(tmp_path, name), change)


@pytest.mark.parametrize("name", ["resnet_basic", "vit"])
@pytest.mark.parametrize("setting", [{"hidden_act": "mish"}, {"num_channels": 1}])
def test_a_setting_that_the_family_lacks_is_refused_by_name(name, setting, tmp_path):
    model = shutil.copytree(RECORDS / name, tmp_path / "model")
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | setting))
    with pytest.raises(ArgumentError, match=next(iter(setting))):
        loaded(model)
