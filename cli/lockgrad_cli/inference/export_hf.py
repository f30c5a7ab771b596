"""A fine-tuned model as a folder that transformers loads."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.nn import BatchNorm
from lockgrad.zoo.family import Family, Job
from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.data.model_files import CONFIG, TOKENIZER_CONFIG
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.model.hub import DESCRIPTIONS, INDEX, VOCABULARIES, WEIGHTS
from lockgrad_cli.model.pretrained import output_labels
from lockgrad_cli.runs.checkpoints import write_tensors
from lockgrad_cli.runs.files import json_text, remove
from lockgrad_cli.runs.outputs import OutputKind, check_output, write_output

_DESCRIPTION = OutputKind("a file that `trainer export --hf` wrote")
_WEIGHTS = OutputKind("weights that `trainer export --hf` wrote", rb'.{8}[^}]*"producer":"lockgrad"')
_OUTDATED_SETTINGS = ("_name_or_path", "num_labels", "_num_labels", "torch_dtype", "auto_map")


def export_hf(run: TrainedModel, folder: Path, *, force: bool = False) -> list[Path]:
    """Write the weights, config.json, and the tokenizer's or the image processor's files."""
    module, files = run.objective.model.module, run.encoding.pretrained
    if not isinstance(module, Family) or files is None:
        found = run.config.network.type_name
        raise InputError(f"--hf is for a `pretrained` network, and this run's is `{found}`; use --onnx")
    if not force and files.is_folder and folder.resolve() == Path(files.name).resolve():
        advice = "name another folder, or add --force to replace it"
        raise InputError(f"{folder} is the model that this run began from; {advice}")
    texts = {name: text for name, text in files.texts.items() if name != INDEX}
    texts[CONFIG] = json_text(_config(module, files.config, run.encoding))
    if module.job is Job.TEXTS and (limit := getattr(run.encoding, "max_tokens", None)):
        tokenizer = files.json(TOKENIZER_CONFIG) if TOKENIZER_CONFIG in files else {}
        texts[TOKENIZER_CONFIG] = json_text(
            tokenizer | {"model_max_length": limit, "truncation_side": "right"}
        )

    check_output(folder / WEIGHTS, _WEIGHTS, force=force, inputs=run.data_paths)
    for name in (*DESCRIPTIONS, *VOCABULARIES):
        check_output(folder / name, _DESCRIPTION, force=force, inputs=run.data_paths)
    for name in (*DESCRIPTIONS, *VOCABULARIES):
        if name in texts:
            write_output(folder / name, _DESCRIPTION, [texts[name].encode()])
        else:  # transformers would read what the export of another model has left.
            remove(folder / name)
    write_tensors(folder / WEIGHTS, _tensors(module, run.encoding), {"format": "pt", "producer": "lockgrad"})
    return [folder / name for name in (WEIGHTS, *texts)]


def _config(module: Family, settings: dict[str, Any], encoding: Encoding) -> dict[str, Any]:
    config = {key: value for key, value in settings.items() if key not in _OUTDATED_SETTINGS}
    config |= {"architectures": [module.architecture], "dtype": encoding.dtype}
    if module.job is Job.LANGUAGE:
        return config
    labels = output_labels(encoding)
    return config | {
        "problem_type": _problem_type(encoding),
        "id2label": dict(enumerate(labels)),
        "label2id": {label: place for place, label in enumerate(labels)},
    }


def _problem_type(encoding: Encoding) -> str:
    tasks = {head.encoding.task for head in encoding.heads} or {encoding.task}
    if tasks == {Task.VALUES}:
        return "regression"
    if not encoding.heads:
        return "single_label_classification"
    if tasks == {Task.BINARY}:
        return "multi_label_classification"
    raise InputError("transformers has no head for several targets with classes; use --onnx")


def _tensors(module: Family, encoding: Encoding) -> dict[str, Array]:
    """The tensors under the names and in the layouts of transformers. Only the head is copied."""
    arrays = {name: tensor.array for name, tensor in module.named_tensors().items()}
    if module.job is not Job.LANGUAGE:
        names = [f"{module.output_layer}.{part}" for part in ("weight", "bias")]
        arrays |= zip(names, _head(*map(arrays.__getitem__, names), encoding=encoding), strict=True)
    # PyTorch's batch norm counts its batches, and transformers warns of a file that has no count.
    norms = [name for name, each in module.named_modules().items() if isinstance(each, BatchNorm)]
    arrays |= {f"{name}.num_batches_tracked": np.zeros((), np.int64) for name in norms}
    turned = module.transposed()
    return {module.stored_name(name): array.T if name in turned else array for name, array in arrays.items()}


def _head(weight: Array, bias: Array, *, encoding: Encoding) -> Iterable[Array]:
    """An output layer that gives a number in its own units, and a score for each of two classes."""
    factor, offset = encoding.output_scale
    parts = [(weight * factor).astype(weight.dtype), (bias * factor + offset).astype(bias.dtype)]
    if encoding.task is Task.BINARY and not encoding.heads:
        return [np.concatenate([np.zeros_like(part), part], axis=-1) for part in parts]
    return parts
