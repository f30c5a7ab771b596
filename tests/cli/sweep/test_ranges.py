import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.sweep.ranges import Range
from lockgrad_cli.sweep.space import SearchSpace


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1e-4..1e-1", "0.0001 to 0.1, on a log scale"),
        ("0.007..0.07", "0.007 to 0.07, on a log scale"),
        ("0..0.5", "0 to 0.5"),
        (".9 .. .999", "0.9 to 0.999"),
        ("-1..1", "whole numbers from -1 to 1"),
        ("16..256", "whole numbers from 16 to 256, on a log scale"),
        ("16..256:linear", "whole numbers from 16 to 256"),
        ("0.1..0.2:log", "0.1 to 0.2, on a log scale"),
    ],
)
def test_a_range_takes_the_scale_that_its_ends_suggest(text, words):
    assert str(Range.parse("key", text)) == words


@pytest.mark.parametrize(
    ("text", "drawn", "spelt"),
    [
        ("1e-6..1", 0.0000123456, "1.23e-05"),
        ("0.999..0.9999", 0.99945678, "0.999457"),
        ("0..0.12345", 0.12344, "0.123"),
        ("0.12345..1", 0.12346, "0.12345"),
        ("1..1000", 17, "17"),
    ],
)
def test_a_drawn_value_is_short_and_within_its_range(text, drawn, spelt):
    assert Range.parse("key", text).spell(drawn) == spelt


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ranges": ["a=1..2"]}, "--range needs --trials"),
        ({"trials": 3}, "needs something to search"),
        ({"trials": 3, "ranges": ["a=2..1"]}, "LOW must be below HIGH"),
        ({"trials": 3, "ranges": ["a=1..1e999"]}, "finite"),
        ({"trials": 3, "ranges": ["a=0..1:log"]}, "LOW above 0"),
        ({"trials": 3, "ranges": ["a=1...5"]}, "write KEY=LOW..HIGH"),
        ({"trials": 3, "ranges": ["a=0.1-0.5"]}, "write KEY=LOW..HIGH"),
        ({"trials": 3, "ranges": ["a.lr=1..2", "a.learning_rate=3,4"]}, "given twice"),
        ({"trials": 3, "ranges": ["a=1..2"], "seeds": 2}, "--seeds does not go with --trials"),
        ({"trials": 1001, "ranges": ["a=0.1..2"]}, "the limit is 1,000"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        SearchSpace.parse(None, None, [], **arguments)
