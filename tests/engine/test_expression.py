import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgrad.core.tensor import Tensor
from lockgrad.expression import FUNCTIONS, Expression, ExpressionError
from lockgrad.step import Settings, Step

MATHS = [getattr(math, name) for name in FUNCTIONS if hasattr(math, name)]
CASES = [
    ("0.2 + 0.9 ** x", lambda x: 0.2 + 0.9**x),
    ("1 - 1 / (x + 10)", lambda x: 1 - 1 / (x + 10)),
    ("-x ** 2 + +x", lambda x: -(x**2) + x),
    ("2 ** -x + pow(x, 2)", lambda x: 2**-x + x * x),
    ("x % 3 + 7 % (x + 9)", lambda x: x % 3 + 7 % (x + 9)),
    ("x // 2 + 9 // (x + 9)", lambda x: x // 2 + 9 // (x + 9)),
    ("0 < x <= 4", lambda x: 0 < x <= 4),
    ("(x != 1) + (x >= 4) - (x == 0) * (x > -1)", lambda x: (x != 1) + (x >= 4) - (x == 0) * (x > -1)),
    ("x > 0 and x < 5 or x == -3", lambda x: 0 < x < 5 or x == -3),
    ("(x and 5) + (x or 0.1) + (not x)", lambda x: (x and 5) + (x or 0.1) + (not x)),
    ("0.1 if x > 1 else 0.3", lambda x: 0.1 if x > 1 else 0.3),
    ("x if 1 else 2", lambda x: x),
    ("1 / x if x else 1", lambda x: 1 / x if x else 1),
    ("min(x, 2, 3) + max(0.5, x)", lambda x: min(x, 2) + max(0.5, x)),
    ("math.cos(math.pi * x / 8)", lambda x: math.cos(math.pi * x / 8)),
    *[(f"{f.__name__}(x / 4 + 1.1)", lambda x, f=f: f(x / 4 + 1.1)) for f in MATHS],
    ("abs(x) + sum(x) + mean(x) + min(x) + max(x) + any(x) + all(x)", lambda x: abs(x) + 4 * x + 2 * bool(x)),
]


@pytest.mark.parametrize(("source", "python"), CASES, ids=[source for source, _ in CASES])
def test_numbers_and_tensors_both_agree_with_python(source, python):
    for x in (-3, 0, 1, 4, 7):
        expected = float(python(x))
        assert Expression(source).function_of("x")(x) == pytest.approx(expected, abs=1e-12)
        near = Expression(f"abs(({source}) - expected) < 1e-9")
        for dtype in (np.float64, np.int64):
            tensors = {"x": Tensor(np.array(x, dtype)), "expected": Tensor(np.array(expected))}
            with np.errstate(all="ignore"):
                assert near.holds(tensors).item()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sum(y) == 456", True),
        ("mean(y) == 114", True),
        ("min(y - 1) == -1", True),
        ("max(y * 2) == 510", True),
        ("sum(y > 100) == 2", True),
        ("any(y == 1) and not all(y)", True),
        ("sum(max(y, 100)) == 655", True),
        ("min(y)", False),
        ("2 > 1", True),
        ("0", False),
    ],
)
def test_reductions_take_the_whole_tensor_and_bytes_do_not_wrap(source, expected):
    result = Expression(source).holds({"y": Tensor(np.array([[0, 1], [200, 255]], np.uint8))})
    assert (result.shape, result.dtype, result.item()) == ((), np.bool_, expected)


def test_a_constant_meets_a_float32_tensor_in_float32():
    assert Expression("x == 0.1").holds({"x": Tensor(np.float32(0.1))}).item()


@pytest.mark.parametrize("mode", ["graph", "static"])
def test_a_traced_expression_is_evaluated_anew_at_each_call(mode):
    expression = Expression("(sum(y) % 3 == 1 or 5 < max(y) <= 7) if any(y) else log2(mean(y) + 4) > 1")
    step = Step(lambda y: {"holds": expression.holds({"y": y})}, Settings(mode=mode))
    batches = np.array([[1, 3], [1, 2], [6, 0], [8, 0], [0, 0]])
    assert step.many({"y": batches})["holds"].tolist() == [True, False, True, False, True]


def test_no_tensor_is_asked_for_its_truth(monkeypatch):
    monkeypatch.setattr(Tensor, "__bool__", lambda self: pytest.fail("this would fork a trace"))
    expression = Expression("(min(x, 1) if 0 < x < 2 and not x else x or 1) > 0")
    assert expression.holds({"x": Tensor(np.float32(1))}).numpy()


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(ExpressionError, match=r"`z` is unknown.*y"):
        Expression("sum(z)").holds({"y": Tensor(np.zeros(2))})
    with pytest.raises(ExpressionError, match=r"`epoch` is unknown.*`x`"):
        Expression("0.9 ** epoch").function_of("x")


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
