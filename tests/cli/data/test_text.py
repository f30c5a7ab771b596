import dataclasses
import gzip

import pytest

from lockgrad_cli.data import Text
from lockgrad_cli.data.encoding import NEW_CLASS, NewData
from lockgrad_cli.data.source import OtherPath
from lockgrad_cli.errors import InputError
from tests.data_files import CLASSES, read_new, written

TEXT = "the café 🙂\nis shut\n"


def load(folder, content=TEXT, **keys):
    return Text(path=written(folder, content, "text.txt"), context=4, **keys).load(CLASSES)


def spelt(encoding, ids):
    return "".join(encoding.characters[number] for number in ids)


def windows(dataset, split, name):
    return [spelt(dataset.encoding, row) for row in split.fields[name][split.rows]]


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
    ],
    ids=["plain", "windows", "utf-16", "gzipped"],
)
def test_windows_do_not_overlap_and_the_target_is_one_ahead(tmp_path, content):
    dataset = load(tmp_path, content)
    assert windows(dataset, dataset.training, "x") == ["the ", "café", " 🙂\ni", "s sh"]
    assert windows(dataset, dataset.training, "y") == ["he c", "afé ", "🙂\nis", " shu"]
    assert dataset.encoding.characters == sorted(set(TEXT))
    assert dataset.encoding.fields["x"].vocabulary == dataset.encoding.output_width == len(set(TEXT))


def test_a_validation_share_is_the_tail(tmp_path):
    dataset = load(tmp_path, validation=0.25)
    assert windows(dataset, dataset.training, "x") == ["the ", "café", " 🙂\ni"]
    assert windows(dataset, dataset.validation, "x") == ["s sh"]


def test_a_validation_text_is_scored_whole(tmp_path):
    dataset = load(tmp_path, validation=OtherPath(path=written(tmp_path, "caZt is", "other.txt")))
    assert windows(dataset, dataset.validation, "y") == ["aZt "]


def test_characters_that_training_never_saw_count_as_wrong(tmp_path):
    dataset = load(tmp_path)
    rows = read_new(dataset, written(tmp_path, "caZt is", "other.txt"), labelled=True)
    assert spelt(dataset.encoding, rows.fields["x"][0]) == "ca t"
    assert (rows.fields["y"] == NEW_CLASS).tolist() == [[False, True, False, False]]
    assert rows.new_classes == ["Z"]
    assert rows.notes == [
        "Left out the last 2 characters of other.txt, short of a window.",
        "Counted as wrong 1 character of other.txt that training never saw: `Z`.",
    ]


@pytest.mark.parametrize("content", ["", "four"])
def test_a_text_needs_one_whole_window(tmp_path, content):
    with pytest.raises(InputError, match="`context: 4` needs 5"):
        load(tmp_path, content)


def test_fine_tuning_loses_no_characters_unless_told_to(tmp_path):
    options = dataclasses.replace(CLASSES, encoding=load(tmp_path).encoding)
    source = Text(path=written(tmp_path, "the ZcaZt is", "other.txt"), context=4)
    with pytest.raises(InputError, match=r"no input for 2 characters .*`Z`.*data\.drop_unknown"):
        source.load(options)
    dataset = dataclasses.replace(source, drop_unknown=True).load(options)
    assert windows(dataset, dataset.training, "x") == ["the ", "cat "]


def test_an_unknown_character_keeps_its_place_in_new_text(tmp_path):
    encoding = load(tmp_path).encoding
    rows = encoding.read(NewData(path=written(tmp_path, "caZts", "other.txt"), fields=["x"]))
    assert [spelt(encoding, row) for row in rows.fields["x"]] == ["ca t"]
