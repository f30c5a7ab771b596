import pytest

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import decoding
from lockgrad_cli.data.decoding import check_encoding_name, read_text
from lockgrad_cli.errors import InputError
from tests.data_files import written

WESTERN = "Größe;Prix (€);São João;“m²”;l’été;cœur;¿Qué?;25 °C\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_that_are_found_out(tmp_path, encoding):
    notes = []
    assert read_text(written(tmp_path, WESTERN.encode(encoding)), None, notes) == WESTERN
    assert bool(notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("layout", ["{}\n", "city\n{0}\n{0}\n", 'a;b\n"";{}\n', "name: {}\n", "1,2\n"])
def test_short_western_samples(tmp_path, layout, encoding):
    for word in ["é", "ÉTÉ", "ação", "Åäö", "£5", "12 €", "€€€€", "½", "µg", "±3", "Þórður", "1\xa0234", "?"]:
        text = layout.format(word)
        assert read_text(written(tmp_path, text.encode(encoding)), None, []) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_the_first_accent_may_come_late(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 4096)
    text = "Oslo,1\n" * 3000 + "Zürich,2\n" + "Oslo,1\n" * 3000
    assert read_text(written(tmp_path, text.encode(encoding)), None, []) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["😊", "東京", "مرحبا", "Москва", "✓"])
def test_the_sample_ends_between_characters(tmp_path, word, encoding):
    for shift in range(4):
        text = "a" * shift + f"{word},1\n" * 200
        assert read_text(written(tmp_path, text.encode(encoding)), None, []) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Москва", "cp1251"), ("Αθήνα", "cp1253"), ("北京", "gbk"), ("서울", "cp949"), ("Zürich", "cp850")],
)
def test_other_encodings_are_asked_for(tmp_path, text, encoding):
    path = written(tmp_path, f"city\n{text}\n".encode(encoding))
    with pytest.raises(InputError, match=r"`data.encoding`"):
        read_text(path, None, [])
    assert read_text(path, encoding, []) == read_text(path, None, [], trained=encoding) == f"city\n{text}\n"


def test_a_reading_as_windows_1252_is_shown_to_be_checked(tmp_path):
    notes = []
    read_text(written(tmp_path, "city,n\nWrocław,1\n".encode("cp1250")), None, notes)
    assert "if `Wroc³aw` is misspelt, set `data.encoding`" in notes[0]


def test_utf_8_with_a_stray_byte_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not all utf-8 text"):
        read_text(written(tmp_path, "café\n".encode() * 200 + "café\n".encode("cp1252")), None, [])


def test_a_wrong_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not all utf-8 text"):
        read_text(written(tmp_path, WESTERN.encode("cp1252")), "utf-8", [])
    for name in ("klingon", "zlib"):
        with pytest.raises(ArgumentError, match="is not a text encoding"):
            check_encoding_name(name)
