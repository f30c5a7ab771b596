"""Record tiny random models of pictures, and what transformers computes with them, in `pictures/`.

Needs torch, transformers and Pillow. Each model's `expected.safetensors` has its processor's pixels, its
scores outside training, and from one batch in training the loss, the gradients and the running statistics.
`real.json` has the first features that real models give their heads for one picture.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent / "pictures"
LABELS = {"id2label": {0: "a", 1: "b", 2: "c"}}
RESNET = {"embedding_size": 3, "hidden_sizes": [8, 8], "depths": [1, 2], **LABELS}
SCALE = {"image_mean": [0.4, 0.5, 0.3], "image_std": [0.2, 0.3, 0.25]}
# By file, the width, the height and the mode. The JPEG is large enough to tempt a decoder to scale it.
PICTURES = {
    "a/0.jpg": (131, 97, "RGB"),
    "a/1.png": (9, 14, "RGB"),
    "b/2.png": (23, 18, "L"),
    "c/3.png": (17, 17, "RGBA"),
}
MODELS = {
    "resnet_basic": (
        transformers.ResNetConfig(**RESNET | {"hidden_sizes": [3, 4]}, layer_type="basic"),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, **SCALE),
    ),
    "resnet_bottleneck": (
        transformers.ResNetConfig(**RESNET),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 15}, crop_pct=0.7, resample=1),
    ),
    "resnet_early_strides": (
        transformers.ResNetConfig(**RESNET, downsample_in_first_stage=True, downsample_in_bottleneck=True),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 20}, do_normalize=False),
    ),
    "vit": (
        transformers.ViTConfig(
            hidden_size=6,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=8,
            image_size=[8, 12],
            patch_size=4,
            **LABELS,
        ),
        transformers.ViTImageProcessorPil(size={"height": 8, "width": 12}, rescale_factor=1 / 200, **SCALE),
    ),
}


def write_pictures():
    random = np.random.default_rng(0)
    for name, (width, height, mode) in PICTURES.items():
        path = HERE / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(random.integers(0, 256, (6, 6, 4), np.uint8), "RGBA")
        blobs.convert(mode).resize((width, height)).save(path)


def under_stored_names(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {name: value.clone() for name, value in load_file(f"{folder}/model.safetensors").items()}


def record(folder, config, processor):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            tensor.uniform_(*((0.5, 1.5) if is_scale else (-0.4, 0.5)))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    pictures = [Image.open(HERE / "data" / name) for name in PICTURES]
    pixels = processor(pictures, do_convert_rgb=True, return_tensors="pt")["pixel_values"]
    scores = model.eval()(pixels).logits
    loss = model.train()(pixels, labels=torch.tensor([0, 0, 1, 2])).loss
    loss.backward()
    for parameter in model.parameters():
        parameter.data = parameter.grad
    expected = {"pixels": pixels, "scores": scores, "loss": loss, **under_stored_names(model)}
    save_file({k: v.detach().contiguous() for k, v in expected.items()}, folder / "expected.safetensors")


def real_features(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model.classifier = torch.nn.Flatten()
    features = model(**processor(Image.open(HERE / "data/a/0.jpg"), return_tensors="pt")).logits
    return [round(value, 6) for value in features[0, :8].tolist()]


if __name__ == "__main__":
    write_pictures()
    for name, (config, processor) in MODELS.items():
        record(HERE / name, config, processor)
    real = {name: real_features(name) for name in ("microsoft/resnet-18", "google/vit-base-patch16-224")}
    (HERE / "real.json").write_text(json.dumps(real, indent=1) + "\n")
