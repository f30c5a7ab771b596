import pytest

from lockgrad.core.errors import ArgumentError
from lockgrad_cli.data.charset import check_encoding_name
from lockgrad_cli.data.text import read_text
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


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Wrocław", "cp1250"),
        ("Αθήνα", "cp1253"),
        ("東京", "shift_jis"),
        ("北京", "gbk"),
        ("서울", "cp949"),
        ("Zürich", "mac_roman"),
        ("Zürich", "cp850"),
    ],
)
def test_other_encodings_are_asked_for(tmp_path, text, encoding):
    path = written(tmp_path, f"city\n{text}\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 2: .*`data.encoding`"):
        read_text(path, None, [])
    assert read_text(path, encoding, []) == f"city\n{text}\n"


def test_a_mixture_of_encodings_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not all UTF-8"):
        read_text(written(tmp_path, "café\n".encode() + "café\n".encode("cp1252")), None, [])


def test_a_wrong_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not utf-8 text"):
        read_text(written(tmp_path, WESTERN.encode("cp1252")), "utf-8", [])
    for name in ("klingon", "zlib"):
        with pytest.raises(ArgumentError, match="is not a text encoding"):
            check_encoding_name(name)
