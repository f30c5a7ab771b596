"""Whole jobs on the tiny language models of `reference/transformers`: init, run, eval and sample."""

import contextlib
import json
from pathlib import Path

import pytest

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
        (["sample", text_run, "--top-p", "nan"], "--top-p must be a finite number"),
        (["sample", chat_run], "give one with --prompt"),
        (["predict", text_run, text_run.parent / "text.txt"], "use `trainer sample`"),
        (["init", "--data", chat_run.parent / "chat.jsonl", "--out", chat_run / "new.yaml"], "--pretrained"),
    ):
        assert problem in " ".join(trainer(*arguments, exit_code=2).split())
