import pytest

from lockgrad.messages import choices, counted, did_you_mean, listed, quoted

KNOWN = ["learning_rate", "weight_decay", "T_max"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("learnig_rate", "learning_rate"),
        ("decay", "weight_decay"),
        ("t_max", "T_max"),
        ("Ｔ_ｍａｘ", "T_max"),
    ],
)
def test_a_slip_or_a_short_form_gets_the_nearest_word(word, meant):
    assert did_you_mean(word, KNOWN) == f"did you mean `{meant}`?"


def test_a_word_that_is_near_to_none_gets_them_all():
    assert choices("seed", KNOWN) == "it has `learning_rate`, `weight_decay`, `T_max`"


def test_a_quote_is_short_and_has_no_control_codes():
    assert quoted("a\x1b[31m\xa0") == r"`a\x1b[31m\xa0`"
    assert quoted("a" * 100) == f"`{'a' * 59}…`"


def test_counts():
    assert [counted(1, "row"), counted(1200, "class", "classes")] == ["1 row", "1,200 classes"]
    assert listed("abc", 2) == "`a`, `b` and 1 more"
