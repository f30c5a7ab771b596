"""GPT-2 and Llama against what `reference/transformers/record_language.py` recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file
from tokenizers import normalizers

from lockgrad import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn.functional import cross_entropy
from lockgrad.step import Settings
from lockgrad.zoo import family
from lockgrad_cli.config import PretrainedNetwork
from lockgrad_cli.data import Task
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.data.tokens import TokenWindows
from lockgrad_cli.inference.generation import Writer, chat_prompt, plain_prompt
from lockgrad_cli.inference.sampling import Chooser
from lockgrad_cli.model.hub import model_files
from lockgrad_cli.model.pretrained import build_pretrained, pretrained_tensors

RECORDS = Path(__file__).parents[2] / "reference/transformers/language"
MODELS = ["gpt2", "gpt2_untied", "llama", "llama_untied"]
GREEDY = Chooser(seed=0, count=1, temperature=0)


def loaded(model):
    files = model_files(str(model))
    encoding = TokenWindows(task=Task.CLASSES, dtype="float32", fields={}, pretrained=files)
    module = build_pretrained(PretrainedNetwork(model=files.name), encoding)
    tensors, _ = pretrained_tensors(module, encoding)
    module.load_state_dict({name: tensor[()] for name, tensor in tensors.items()})
    return module.eval(), encoding


def recorded(name):
    return loaded(RECORDS / name)[0], load_file(RECORDS / name / "expected.safetensors")


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_are_those_of_transformers(name):
    module, expected = recorded(name)
    logits = module(Tensor(expected["ids"]))
    np.testing.assert_allclose(logits.numpy(), expected["logits"], rtol=1e-5, atol=1e-5)
    loss = cross_entropy(logits[:, :-1], expected["ids"][:, 1:])
    loss.backward()
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-5)
    for ours, parameter in module.named_parameters().items():
        values = parameter.grad.numpy().T if ours in module.transposed() else parameter.grad.numpy()
        np.testing.assert_allclose(values, expected[module.stored_name(ours)], 1e-4, 1e-5, err_msg=ours)


@pytest.mark.parametrize(
    ("name", "mode"), [*((name, "eager") for name in MODELS), ("gpt2", "graph"), ("llama", "static")]
)
def test_the_cache_writes_what_transformers_does(name, mode):
    module, expected = recorded(name)
    written = Writer(module, 27, Settings(mode=mode)).tokens(expected["ids"][0].tolist(), 20, GREEDY, 36)
    assert list(written) == expected["greedy"].tolist()


def test_a_long_prompt_read_in_blocks_gives_the_logits_of_the_whole_model():
    module, seen = recorded("llama")[0], []
    prompt = np.random.default_rng(0).integers(0, 36, 300).tolist()
    writer = Writer(module, 302, Settings(mode="static"))
    list(writer.tokens(prompt, 2, lambda logits: seen.append(logits) or 5, 36))
    np.testing.assert_allclose(seen, module(Tensor([[*prompt, 5]])).numpy()[0, -2:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx: true"),
        ("gpt2", {"activation_function": "mish"}, "activation_function"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2}}, 'rope_type: "yarn"'),
        ("llama", {"sliding_window": 4}, "sliding_window: 4"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads: 3"),
    ],
)
def test_a_setting_that_is_not_supported_is_refused_by_name(name, change, named):
    settings = family.Settings(json.loads((RECORDS / name / "config.json").read_text()) | change)
    with pytest.raises(ArgumentError, match=named):
        family.family_of(settings)(settings, 36)


def test_top_p_draws_in_proportion_among_the_fewest_tokens_that_reach_it():
    choose, logits = Chooser(seed=0, count=2000, temperature=1, top_p=0.7), np.log([0.1, 0.5, 0.15, 0.25])
    shares = np.bincount([choose(logits) for _ in range(2000)], minlength=4) / 2000
    assert shares[0] == shares[2] == 0
    assert shares[1] == pytest.approx(2 / 3, abs=0.03)


def test_an_answer_ends_at_the_mark_that_closes_a_turn_though_no_setting_names_it():
    encoding = loaded(RECORDS / "llama")[1]
    texts, (start, end) = encoding.files.texts, map(encoding.tokenizer.id_of, ("<s>", "</s>"))
    assert chat_prompt(encoding, "a", None).ends == {end}
    texts["chat_template.jinja"] = "{% for each in messages %}{{ each.content }}<s>\n{% endfor %}"
    assert chat_prompt(encoding, "a", None).ends == {start, end}
    texts["chat_template.jinja"] = "{% for each in messages %}{{ each.content }}\n{% endfor %}"
    assert chat_prompt(encoding, "a", None).ends == {end}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "▁a▁b</s>b"), ({"legacy": True}, "▁a▁b</s>▁b"), ({"add_prefix_space": False}, "a▁b</s>b")],
)
def test_llama_2s_tokenizer_marks_spaces_as_in_transformers(settings, expected):
    pieces = ["</s>", "▁", "a", "b"]
    stored = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: place for place, piece in enumerate(pieces)}, [], byte_fallback=True)
    )
    stored.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    stored.add_special_tokens(["</s>"])
    files = model_files(str(RECORDS / "llama"))
    files.texts["tokenizer.json"] = stored.to_str()
    files.texts["tokenizer_config.json"] = json.dumps({"tokenizer_class": "LlamaTokenizer"} | settings)
    assert "".join(pieces[token] for token in Tokenizer.of(files).encode(["a b</s>b"])[0]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("distilbert/distilgpt2", " the capital of the French Republic. The capital of France is"),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            " Paris. Paris is the largest city in France and the capital",
        ),
    ],
)
def test_a_real_model_writes_what_it_does_in_transformers(name, expected):
    try:
        module, encoding = loaded(name)
    except ArgumentError as error:
        pytest.skip(f"cannot fetch the model: {error}")
    prompt, tokenizer = plain_prompt(encoding, "The capital of France is").ids, encoding.tokenizer
    written = Writer(module, 20, Settings(mode="static")).tokens(prompt, 12, GREEDY, tokenizer.size)
    assert tokenizer.decode(list(written)) == expected
