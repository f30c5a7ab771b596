"""Whole jobs on the tiny language models of `reference/transformers`: init, run, eval and sample."""

import contextlib
import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from lockgrad.zoo.lora import is_adapter
from lockgrad_cli.inference import sampling
from lockgrad_cli.init.pretrained import language
from tests.jobs import run, trainer
from tests.trained_runs import printed, printed_json

MODELS = Path(__file__).parents[2] / "reference/transformers/language"
ANSWERS = {"a": "é", "b": "no"}


def trained(data, model, *overrides):
    config = data.with_name("config.yaml")
    with contextlib.chdir(data.parent):
        trainer("init", "--data", data.name, "--pretrained", MODELS / model)
    return run(config, "optimizer.learning_rate=0.05", "mode=graph", *overrides)


@pytest.fixture(scope="module")
def chat_run(tmp_path_factory):
    data = tmp_path_factory.mktemp("chat") / "chat.jsonl"
    turns = (
        [{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in ANSWERS.items()
    )
    data.write_text("".join(json.dumps({"messages": each}) + "\n" for each in turns))
    return trained(data, "llama", "train={steps: 150}")


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    data = tmp_path_factory.mktemp("text") / "text.txt"
    data.write_text("abcdé\n" * 100, encoding="utf-8")
    return trained(data, "gpt2", "train={steps: 150}")


def test_a_chat_model_gives_the_answer_alone_and_stops_at_its_end(chat_run):
    assert {
        each: printed("sample", chat_run, "--prompt", each, "--temperature", 0)[0] for each in "ab"
    } == ANSWERS


def test_only_the_answers_are_scored(chat_run):
    assert printed_json("eval", chat_run, chat_run.parent / "chat.jsonl")["accuracy"] == 1


def test_a_text_goes_on_from_the_prompt_for_a_count_of_tokens(text_run):
    assert printed("sample", text_run, "--prompt", "abc", "--count", 6, "--temperature", 0)[0] == "abcdé\nab"


def test_a_chat_model_that_trained_on_plain_text_goes_on_unless_it_is_asked_to_chat(chat_run, tmp_path):
    (data := tmp_path / "text.txt").write_text("abcd\n" * 20)
    folder = trained(
        data, "llama", f"network.init_from={chat_run}", "optimizer.lr=1.0e-9", "train={steps: 1}"
    )
    options = "--prompt", "b", "--temperature", 0, "--count", 9
    text, notes = printed("sample", folder, *options)
    assert text.startswith("b") and "add --chat" in " ".join(notes.split())
    assert printed("sample", chat_run, *options, "--no-chat")[0] == text
    assert printed("sample", folder, *options, "--chat")[0] == ANSWERS["b"]


def test_an_answer_is_drawn_at_a_lower_temperature_than_plain_text(chat_run, monkeypatch):
    seen, chooser = [], sampling.Chooser
    monkeypatch.setattr(sampling, "Chooser", lambda *given: seen.append(given[2]) or chooser(*given))
    for options in ([], ["--no-chat"], ["--temperature", 1]):
        trainer("sample", chat_run, "--prompt", "a", "--count", 1, *options)
    assert seen == [0.7, 1, 1]


@pytest.mark.parametrize(("model", "feed_forward"), [("gpt2", "mlp.c_fc"), ("llama", "mlp.up_proj")])
def test_a_large_model_gets_adapters_on_its_feed_forward_layers(tmp_path, monkeypatch, model, feed_forward):
    monkeypatch.setattr(language, "LORA_FROM", 0)
    (data := tmp_path / "text.txt").write_text("abcd\n" * 20)
    names = list(load_file(trained(data, model, "train={steps: 1}") / "model.safetensors"))
    assert all(map(is_adapter, names))
    assert any(name.endswith(f"{feed_forward}.lora_up") for name in names)


def test_top_p_keeps_the_likeliest_tokens(text_run):
    def sample(*options):
        return printed("sample", text_run, "--prompt", "ab", "--count", 10, *options)[0]

    greedy = sample("--temperature", 0)
    assert sample("--temperature", 50, "--top-p", 0.01) == greedy != sample("--temperature", 50)


def test_what_a_language_model_cannot_do_is_refused(text_run, chat_run):
    for arguments, problem in (
        (["sample", text_run, "--prompt", "ab", "--count", 47], "lower --count to 46"),
        (["sample", text_run, "--prompt", "a" * 48], "shorten the prompt"),
        (["sample", text_run, "--system", "a"], "--system applies only"),
        (["sample", text_run, "--chat"], "has no chat template"),
        (["sample", chat_run, "--system", "a", "--no-chat"], "--system does not apply"),
        (["sample", text_run, "--top-p", "nan"], "--top-p must be a finite number"),
        (["sample", chat_run], "give one with --prompt"),
        (["check", chat_run / "config.yaml", "--set", "loss.ignore_index=0"], "does not apply to a language"),
        (["predict", text_run, text_run.parent / "text.txt"], "use `trainer sample`"),
        (["init", "--data", chat_run.parent / "chat.jsonl", "--out", chat_run / "new.yaml"], "--pretrained"),
    ):
        assert problem in " ".join(trainer(*arguments, exit_code=2).split())
