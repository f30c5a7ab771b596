import dataclasses
import datetime
import json
from pathlib import Path

import pytest

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import Encoding, LoadOptions, Messages, NewData, Task, Text
from lockgrad_cli.data.chat import ChatTemplate
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.hub import model_files

MODELS = Path(__file__).parents[2] / "reference/transformers/language"


def options(model="llama"):
    return LoadOptions(task=Task.CLASSES, pretrained=model_files(str(MODELS / model)))


def line(*texts):
    turns = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
    return json.dumps({"messages": turns})


def load(folder, *lines, model="llama", template=None, earlier=None, **keys):
    (folder / "chat.jsonl").write_text("\n".join(lines))
    given = dataclasses.replace(options(model), encoding=earlier)
    given.pretrained.texts.update({"chat_template.jinja": template} if template else {})
    return Messages(path=folder / "chat.jsonl", **keys).load(given)


def spelled(dataset, field):
    fields, tokenizer = dataset.training.fields, dataset.encoding.tokenizer
    rows = zip(fields[field], fields["x_mask"], strict=True)
    return [tokenizer.decode(ids[mask & (ids >= 0)].tolist(), special=True) for ids, mask in rows]


def test_only_the_answers_and_their_end_tokens_are_targets(tmp_path):
    dataset = load(tmp_path, line("hi", "café", "and?", "tea", "bye"), "", line("a", "b"))
    assert spelled(dataset, "y") == ["café</s>tea</s>", "b</s>"]
    assert spelled(dataset, "x")[1] == "<s>user\na</s>\n<s>assistant\nb"
    x, y = (dataset.training.fields[name][0] for name in "xy")
    assert (y[:-1] == x[1:])[y[:-1] >= 0].all()
    assert not dataset.notes


def test_an_opening_greeting_and_a_turn_of_no_weight_are_read_but_not_learned(tmp_path):
    turns = json.loads(line("", "hi", "a", "bad", "b", "good"))["messages"][1:]
    turns[2]["weight"] = 0
    dataset = load(tmp_path, json.dumps({"messages": turns}))
    assert spelled(dataset, "y") == ["good</s>"]
    assert spelled(dataset, "x")[0].startswith("<s>assistant\nhi</s>")


def test_a_template_gets_a_lines_tools_and_may_mark_its_answers(tmp_path):
    template = (
        "{% if tools is not none %}{{ tools[0] }} {% endif %}{% for each in messages %}"
        "{% generation -%} {{ each.content }}</s> {%- endgeneration %}{% endfor %}"
    )
    with_tools = json.dumps(json.loads(line("a", "b")) | {"tools": ["saw"]})
    dataset = load(tmp_path, line("a", "b"), with_tools, template=template)
    assert spelled(dataset, "x") == ["a</s>b", "saw a</s>b"]


def test_a_template_that_spells_the_date_gives_a_resumed_run_the_same_rows(tmp_path):
    template = "{{ strftime_now('%B') | lower }} {% for each in messages %}{{ each.content }}{% endfor %}"
    encoding = load(tmp_path, line("a", "b"), template=template).encoding
    assert datetime.date.fromisoformat(encoding.date) <= datetime.date.today()
    for date, text in (("2020-03-01", "march a"), ("2020-04-01", "april a")):
        saved = Encoding.from_json(dataclasses.replace(encoding, date=date).to_json())
        assert spelled(load(tmp_path, line("a", "b"), template=template, earlier=saved), "x") == [text]


def test_conversations_that_are_cut_or_left_out_are_counted(tmp_path):
    lines = line("a", "b"), line("a", "bcdefgh"), line("a" * 30, "b"), line("a"), line("b")
    dataset = load(tmp_path, *lines, max_tokens=22)
    assert spelled(dataset, "y") == ["b</s>", "bcd"]
    limit = "22 tokens (`data.max_tokens`)"
    assert dataset.notes == [
        f"Cut 1 conversation of chat.jsonl at {limit}.",
        f"Left out 1 conversation of chat.jsonl whose first answer starts after {limit}.",
        "Left out 2 conversations of chat.jsonl with no answer of the `assistant`.",
    ]


def test_a_saved_encoding_reads_a_file_as_training_did(tmp_path):
    dataset = load(tmp_path, line("hi", "there"))
    saved = Encoding.from_json(dataset.encoding.to_json())
    rows = saved.read(NewData(path=tmp_path / "chat.jsonl", fields=["y"]))
    assert (rows.fields["y"] == dataset.training.fields["y"]).all()


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("{", "line 2: is not valid JSON"),
        (line("\ud800", "a"), "line 2: is not valid JSON"),
        ('{"text": "a"}', "line 2: has no list of `messages`"),
        ('{"messages": [{"role": "human", "content": "a"}]}', 'message 1 has the `role` "human"'),
        ('{"messages": [{"role": "user", "content": "a", "weight": 2}]}', "`weight` other than 0 or 1"),
        (line("a", None), "line 2: message 2 has no text"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(tmp_path, bad, problem):
    with pytest.raises(InputError, match=problem):
        load(tmp_path, line("a", "b"), bad)


def test_a_model_without_a_template_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no chat template"):
        load(tmp_path, line("a", "b"), model="gpt2")


def test_a_template_runs_in_the_sandbox():
    with pytest.raises(InputError, match="unsafe"):
        ChatTemplate("{{ messages.append(1) }}", {}).render([])


def test_a_template_that_rewrites_earlier_turns_is_refused():
    template = ChatTemplate("{{ messages[-1].content }}", {})
    with pytest.raises(InputError, match="rewrites earlier turns"):
        template.with_answers(json.loads(line("a", "b"))["messages"])


def test_a_long_text_is_windows_of_all_its_tokens(tmp_path):
    text = "a café.\n" * 13_000  # more than the tokenizer is given at once
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    source = Text(path=tmp_path / "text.txt", context=9)
    dataset = source.load(options("gpt2"))
    x, y = (dataset.training.fields[name] for name in "xy")
    assert x.shape == (12_999, 9)
    assert dataset.encoding.tokenizer.decode(x.ravel().tolist()) == text[:-8]
    assert (y.ravel()[:-1] == x.ravel()[1:]).all()
    with pytest.raises(ArgumentError, match="takes at most 48 tokens"):
        dataclasses.replace(source, context=49).load(options("gpt2"))
