"""ResNet and ViT against what `reference/transformers/record_pictures.py` recorded."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from lockgrad import Tensor
from lockgrad.nn.functional import cross_entropy
from lockgrad_cli.config import PretrainedNetwork
from lockgrad_cli.data import Images, LoadOptions, Task
from lockgrad_cli.model.hub import model_files
from lockgrad_cli.model.pretrained import build_pretrained, pretrained_tensors

RECORDS = Path(__file__).parents[2] / "reference/transformers/pictures"
MODELS = ["resnet_basic", "resnet_bottleneck", "resnet_early_strides", "vit"]


def loaded(model):
    files = model_files(str(model))
    dataset = Images(path=RECORDS / "data").load(LoadOptions(task=Task.CLASSES, pretrained=files))
    module = build_pretrained(PretrainedNetwork(model=files.name), dataset.encoding)
    tensors, _ = pretrained_tensors(module, dataset.encoding)
    module.load_state_dict({name: tensor[()] for name, tensor in tensors.items()})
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
