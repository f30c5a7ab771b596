"""BERT and its kin against what `reference/transformers/record_texts.py` recorded."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

from lockgrad import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import functional
from lockgrad.zoo.family import Settings, family_of
from lockgrad_cli.config import PretrainedNetwork
from lockgrad_cli.data import LoadOptions, Table, Task
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.hub import model_files
from lockgrad_cli.model.pretrained import build_pretrained, pretrained_tensors
from tests.encoders import RECORDS
from tests.jobs import run, trainer
from tests.trained_runs import write_config, write_table

MODELS = ["bert", "distilbert", "roberta", "xlm-roberta"]
TEXTS = {"single": ["first"], "pair": ["first", "second"]}


def loaded(model, text, path=RECORDS / "rows.csv", max_tokens=20):
    """The model with its weights, its inputs for the rows, and their labels."""
    files = model_files(str(model))
    table = Table(path=path, target="label", text=text, max_tokens=max_tokens)
    dataset = table.load(LoadOptions(task=Task.CLASSES, pretrained=files))
    module = build_pretrained(PretrainedNetwork(model=files.name), dataset.encoding)
    tensors, _ = pretrained_tensors(module, dataset.encoding)
    module.load_state_dict({name: tensor[()] for name, tensor in tensors.items()}, strict=False)
    fields = {name: Tensor(values) for name, values in dataset.training.fields.items()}
    labels = fields.pop("label")
    return module.eval(), fields, labels


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("name", MODELS)
def test_tokens_and_scores_are_those_of_transformers(name, kind):
    module, inputs, _ = loaded(RECORDS / name, TEXTS[kind])
    expected = load_file(RECORDS / name / "expected.safetensors")
    for field, values in inputs.items():
        real = expected[f"{kind}.{field}"] * expected[f"{kind}.attention_mask"]
        np.testing.assert_array_equal(values.numpy(), real, err_msg=field)
    np.testing.assert_allclose(module(**inputs).numpy(), expected[f"{kind}.scores"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_and_the_places_of_dropout_are_those_of_transformers(name, monkeypatch):
    monkeypatch.setattr(functional, "dropout", lambda x, p, training=True, site=0: x * (1 + p))
    module, inputs, labels = loaded(RECORDS / name, TEXTS["pair"])
    expected = load_file(RECORDS / name / "expected.safetensors")
    loss = functional.cross_entropy(module.train()(**inputs), labels)
    loss.backward()
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-5)
    for ours, parameter in module.named_parameters().items():
        values = parameter.grad.numpy().T if ours in module.transposed() else parameter.grad.numpy()
        np.testing.assert_allclose(values, expected[module.stored_name(ours)], 1e-4, 1e-6, err_msg=ours)


@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_no_score(name):
    module, inputs, _ = loaded(RECORDS / name, TEXTS["pair"])
    together = module(**inputs).numpy()
    for row, length in enumerate(inputs["attention_mask"].numpy().sum(axis=1).tolist()):
        alone = module(**{field: values[row : row + 1, :length] for field, values in inputs.items()})
        np.testing.assert_allclose(alone.numpy()[0], together[row], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "hidden_act", "mish"),
        ("roberta", "is_decoder", True),
        ("distilbert", "pruned_heads", {"0": [1]}),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(name, key, value):
    settings = Settings(model_files(str(RECORDS / name)).config | {key: value})
    with pytest.raises(ArgumentError, match=key):
        family_of(settings)(settings, 2)


def test_texts_reach_the_tokenizer_as_they_are_written(tmp_path):
    texts = ["None", "N/A", " the tea ", "tea \uff13\uff0c\u0663", "", "Skipped"]
    write_table(tmp_path / "rows.csv", {"text": texts, "label": ["a", "b"] * 3})
    files = model_files(str(RECORDS / "roberta"))
    table = Table(path=tmp_path / "rows.csv", target="label", text=["text"], blanks=["skipped"])
    fields = table.load(LoadOptions(task=Task.CLASSES, pretrained=files)).training.fields
    rows = zip(fields["input_ids"], fields["attention_mask"], strict=True)
    assert [ids[mask].tolist() for ids, mask in rows] == Tokenizer.of(files).encode([*texts[:-1], ""])


@pytest.mark.parametrize(
    ("name", "change", "expected"),  # The first ids that `AutoTokenizer` gives.
    [
        ("bert", {"do_lower_case": False}, [2, 1, 1, 8]),
        ("bert", {"strip_accents": False}, [2, 7, 1, 8]),
        ("bert", {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}, [2, 7, 6, 8]),
        ("roberta", {"add_prefix_space": True}, [0, 33, 12, 9]),
        ("xlm-roberta", {"add_prefix_space": False}, [0, 3, 13, 10]),
    ],
)
def test_the_tokenizers_settings_override_its_file_as_in_transformers(name, change, expected):
    files = model_files(str(RECORDS / name))
    files.texts["tokenizer_config.json"] = json.dumps(files.json("tokenizer_config.json") | change)
    assert Tokenizer.of(files).encode(["The téa is good"])[0][:4] == expected


def test_an_older_bert_is_tokenized_by_its_list_of_pieces(tmp_path):
    old = shutil.copytree(RECORDS / "bert", tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer*"))
    other = shutil.copytree(old, tmp_path / "other")
    pieces = json.loads((RECORDS / "bert/tokenizer.json").read_text())["model"]["vocab"]
    for folder in (old, other):
        (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in sorted(pieces, key=pieces.get)))
    found, expected = (loaded(folder, TEXTS["pair"])[1] for folder in (old, RECORDS / "bert"))
    for field, values in expected.items():
        np.testing.assert_array_equal(found[field].numpy(), values.numpy())
    (other / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        Tokenizer.of(model_files(str(other)))


@pytest.mark.parametrize(("name", "kind"), [("bert", "pair"), ("roberta", "single")])
def test_an_onnx_file_takes_what_the_tokenizer_of_transformers_gives(tmp_path, name, kind):
    data = {"type": "table", "path": str(RECORDS / "rows.csv"), "target": "label", "text": TEXTS[kind]}
    network = {"type": "pretrained", "model": str(RECORDS / name)}
    job = write_config(tmp_path, data | {"max_tokens": 24}, network, train={"steps": 1})
    trainer("export", run(job, "optimizer={type: sgd, lr: 1.0e-30}"), "--onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    expected = load_file(RECORDS / name / "expected.safetensors")
    given = {each.name: expected[f"{kind}.{each.name}"].astype(np.int64) for each in session.get_inputs()}

    def scores(length):
        rows = {key: np.pad(each, [(0, 0), (0, length - each.shape[1])]) for key, each in given.items()}
        return session.run(None, rows)[0]

    for length in (given["input_ids"].shape[1], 24):
        np.testing.assert_allclose(scores(length), expected[f"{kind}.scores"], rtol=1e-5, atol=1e-6)
    with pytest.raises(Exception, match="takes_at_most_24_tokens"):
        scores(25)


@pytest.mark.slow
def test_minilm_gives_what_it_does_in_transformers(tmp_path):
    (tmp_path / "rows.csv").write_text('text,label\n"Crisp, and not too sweet.",a\nStale,b\n')
    try:
        module, inputs, _ = loaded("sentence-transformers/all-MiniLM-L6-v2", ["text"], tmp_path / "rows.csv")
    except ArgumentError as error:
        pytest.skip(f"cannot fetch the model: {error}")
    module.classifier = lambda pooled: pooled
    expected = [0.03084992, -0.04322823, -0.02080383, 0.01978686]  # The start of its `pooler_output`.
    np.testing.assert_allclose(module(**inputs).numpy()[0, :4], expected, atol=1e-6)
