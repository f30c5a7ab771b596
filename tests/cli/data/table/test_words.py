import numpy as np
import pyarrow as pa
import pytest

from lockgrad_cli.data import Encoding, LoadOptions, NewData, Table, Task
from lockgrad_cli.data.table import words
from lockgrad_cli.data.table.keys import SplitColumn
from lockgrad_cli.errors import InputError
from tests.tables import shuffled, sides, table

WORDS = [f"word{letter}" for letter in "abcdefghijklmnopqrst"]


def reviews(count=200):
    random = np.random.default_rng(0)
    return {
        "review": [" ".join(random.choice(WORDS, 6)) for _ in range(count)],
        "a": random.normal(size=count).round(3),
        "y": random.choice(["no", "yes"], count),
    }


def load(path, inputs=None, encoding=None, **keys):
    source = Table(path=path, **{"target": "y"} | keys)
    return source.load(LoadOptions(task=Task.CLASSES, inputs=inputs, encoding=encoding))


def terms_of(encoding, bags):
    return [{encoding.texts[0].terms[each - 1] for each in bag if each} for bag in bags]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't  BUY,it!", ["dont", "buy", "it", "!"]),
        ("很好吃 ok", ["很", "好", "吃", "ok"]),
        ("Очень вкусно👍", ["очень", "вкусно", "👍"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("ＡＢ caf\u00e9 cafe\u0301", ["ab", "cafe\u0301", "cafe\u0301"]),
        (" ... ", []),
    ],
)
def test_words_in_any_script(text, expected):
    assert words.split_words(pa.array([text]))[0].to_pylist() == expected


def test_a_row_holds_its_different_terms_that_two_training_rows_have(tmp_path):
    notes = ["good good tea", "Good tea!", "bad", "tea bad", "NA", "lost"]
    dataset = load(table(tmp_path, note=notes, y=["a", "b", "a", "b", "a", ""]), text=["note"])
    good = {"good", "tea", "good tea"}
    bags = dataset.training.fields["note"]
    assert terms_of(dataset.encoding, bags) == [good, good, {"bad"}, {"tea", "bad"}, set()]
    field = dataset.encoding.fields["note"]
    assert (field.shape, field.vocabulary, field.padding) == ((8,), 5, 0)
    saved = Encoding.from_json(dataset.encoding.to_json())
    new = saved.read(NewData(path=table(tmp_path, "new.csv", note=["TEA unheard"]), fields=["note"]))
    assert terms_of(saved, new.fields["note"]) == [{"tea"}]


def test_held_out_rows_add_no_term(tmp_path):
    columns = {"note": ["early on"] * 8 + ["late on"] * 2, "day": range(10), "y": ["a", "b"] * 5}
    dataset = load(table(tmp_path, **columns), text=["note"], validation=0.2, split=SplitColumn(time="day"))
    assert set(dataset.encoding.texts[0].terms) == {"early", "on", "early on"}


def test_free_text_is_a_field_only_for_a_network_that_reads_it(tmp_path):
    path = table(tmp_path, **reviews())
    assert list(load(path).encoding.fields) == ["x", "review", "y"]
    assert list(load(path, inputs=["review"]).encoding.fields) == ["x", "review", "y"]
    assert list(load(path, text=[]).encoding.fields) == ["x", "y"]
    plain = load(path, inputs=[])
    assert list(plain.encoding.fields) == ["x", "y"]
    assert load(path, encoding=plain.encoding).fingerprint == plain.fingerprint


def test_codes_and_a_few_phrases_are_no_free_text_but_chinese_is(tmp_path):
    random = np.random.default_rng(0)
    path = table(
        tmp_path,
        code=[f"ab-{row}-cd" for row in range(100)],
        answer=random.choice(["I do not know", "I fully agree with it"], 100),
        comment=["".join(random.choice(list("很好吃不太差服务快"), 8)) for _ in range(100)],
        y=["a", "b"] * 50,
    )
    assert list(load(path).encoding.fields) == ["x", "comment", "y"]


def test_a_large_column_is_bounded_whatever_the_order_of_its_rows(tmp_path, monkeypatch):
    for name, limit in {"COUNTED_BYTES": 3000, "PIECE_BYTES": 500, "MOST_TERMS": 30}.items():
        monkeypatch.setattr(words, name, limit)
    columns = reviews()
    dataset = load(table(tmp_path, **columns))
    assert len(dataset.encoding.texts[0].terms) == 30
    assert load(table(tmp_path, "other.csv", **shuffled(columns))).encoding.texts == dataset.encoding.texts
    found = terms_of(dataset.encoding, dataset.training.fields["review"])
    assert [terms & set(WORDS) for terms in found] == [set(text.split()) for text in columns["review"]]


@pytest.mark.parametrize("other", [None, "kind", "a"])
def test_copies_of_a_text_stay_on_one_side(tmp_path, other):
    columns = reviews() | {"kind": ["p", "q"] * 100}
    copies = {name: [*columns[name]] * 2 for name in filter(None, ["review", other, "y"])}
    copies["review"][200:] = [f"{text.upper()}." for text in columns["review"]]
    dataset = load(table(tmp_path, **copies), validation=0.2)
    training, validation = sides(dataset, [*range(200)] * 2)
    assert len(validation) == 40 and not training & validation


def test_rows_that_repeat_a_long_text_stay_on_one_side_whatever_else_they_hold(tmp_path):
    columns = reviews(400)
    columns["review"] = [f"{text} {text}" for text in columns["review"][:200]] * 2
    training, validation = sides(load(table(tmp_path, **columns), validation=0.2), columns["review"])
    assert len(validation) == 40 and not training & validation


def test_a_listed_text_without_shared_words_is_refused(tmp_path):
    with pytest.raises(InputError, match="no two training rows share a word"):
        load(table(tmp_path, note=["one", "two"], y=["a", "b"]), text=["note"])


def test_many_categories_are_ids_whose_rare_values_train_the_unknown_row(tmp_path):
    towns = [f"t{row % 300}" for row in range(900)] + ["lone", "single"]
    path = table(tmp_path, town=towns, a=np.linspace(0, 1, 902), y=["a", "b"] * 451)
    dataset = load(path, inputs=["town"])
    assert dataset.encoding.fields["town"].vocabulary == 301 and not dataset.notes
    assert dataset.training.fields["town"][-2:].tolist() == [300, 300]
    assert load(path, ["town"], dataset.encoding).fingerprint == dataset.fingerprint
    assert "town" not in load(path, inputs=[]).encoding.fields
    assert load(path, inputs=["town"], ids=["town"]).encoding.fields["town"].vocabulary == 303


def test_for_an_ensemble_an_id_of_one_row_keeps_its_own_row(tmp_path):
    """Pooled, it would be lost to new rows, though a held-out row that has one other can use that one."""
    towns = [f"t{row % 300}" for row in range(900)] + ["lone", "single"]
    dataset = load(table(tmp_path, town=towns, y=["a", "b"] * 451))
    assert dataset.encoding.fields["town"].vocabulary == 303
    assert dataset.training.fields["town"][-2:].tolist() == [0, 1]
