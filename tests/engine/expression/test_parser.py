import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgrad.expression import Expression, ExpressionError


def nested_chains(depth):
    return "0<(" * depth + "x" + ")<1" * depth


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("9**9**9", "too large"),
        ("x + 9**9**9**9", "too large"),
        ("1e999", "too large"),
        ("1" + "0" * 400, "too large"),
        ("1e308 * 10", "too large"),
        ("x + 1 / 0", "`1 / 0` has no value"),
        ("(-1) ** 0.5", "has no value"),
        ('__import__("os")', "`__import__` is not a function"),
        ('__import__("os").getcwd()', "is not a function"),
        ("x.__class__", "not allowed"),
        ("x[0]", "not allowed"),
        ("[x for x in x]", "not allowed"),
        ("(y := 1)", "not allowed"),
        ("'text'", "not allowed"),
        ("2j", "not allowed"),
        ("x is x", "not allowed"),
        ("max(*x)", "not allowed"),
        ("sum(x, axis=1)", "not allowed"),
        ("0.95 ^ x", r"write a power with `\*\*`"),
        ("0,95 ** x", "decimal point"),
        ("lambda x: 0.95 ** x", "only what follows the colon"),
        ("sqrt(x, 2)", "takes one argument, not 2"),
        ("pow(x)", "takes two arguments, not 1"),
        ("sum(y) = 1", "not a valid expression"),
        ("x\0", "not a valid expression"),
        (" ", "empty"),
        ("x+" * 500 + "x", "the limit is 1,000"),
        ("-" * 999 + "x", "nested more than 50 deep"),
        ("abs(" * 51 + "x" + ")" * 51, "nested more than 50 deep"),
        ("(" * 400 + "x" + ")" * 400, "nested"),
        (nested_chains(40), "more than 1,000 operations"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_refusals_name_their_cause(source, cause):
    with pytest.raises(ExpressionError, match=cause):
        Expression(source)


def test_nesting_up_to_the_limit_is_taken():
    assert Expression("abs(" * 50 + "x" + ")" * 50).function_of("x")(-2) == 2


def test_a_long_row_of_alternatives_is_taken():
    function = Expression(" or ".join(f"x=={n}" for n in range(100))).function_of("x")
    assert (function(99), function(100)) == (True, False)


def test_names_are_the_free_ones_in_order():
    assert Expression("sum(y) > mean(fc1) * pi and y").names == ("y", "fc1")


def test_it_keeps_its_text_and_compares_by_it():
    text = "1 +\n  x\n"
    assert str(Expression(text)) == text
    assert Expression(text) == Expression(text) != Expression("1 + x")


PIECES = [
    *"x y 0 1 9 1e308 .5 + - * / // % ** ( ) , < == and or not if else max( log( floor( math.".split(),  # noqa: SIM905
    *["lambda", ":", "[", "'", "\\", "#", "\n", "\0", "é", "\ud800", " "],
]


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.integers(0, 40), st.integers(0, 6))
def test_damaged_text_gives_a_number_or_a_refusal(pieces, place, cut):
    sound = "max(0.1, 1 - x / 9) if x < 5 else 2 ** -x"
    try:
        function = Expression(sound[:place] + " ".join(pieces) + sound[place + cut :]).function_of("x")
    except ExpressionError as error:
        assert str(error)
        return
    with contextlib.suppress(ArithmeticError, ValueError):
        assert isinstance(function(3.0), float | bool)
