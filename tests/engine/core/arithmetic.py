"""One table of tensor operations with NumPy's results, over every type and its edge values."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import lockgrad
from lockgrad import Tensor
from lockgrad.core import functions
from lockgrad.ir.dtypes import SUPPORTED
from lockgrad.ir.ops import elementwise, rows, views
from lockgrad.nn import functional

TYPES = [dtype.name for dtype in SUPPORTED]
MIXED_TYPES = [("int32", "uint32"), ("uint8", "int32"), ("bool", "uint8"), ("int64", "float32")]

_WHOLE = [0, 1, -1, 2, 3, -7, 10, 255, 256, 2**24 + 1, 2**53 + 1, -1700000000123456789, 1700000000123456789]
_REAL = [0.0, -0.0, 0.1, -0.5, 1, -1, 2, 3, -7.5, 30, -30, 256, 2**24, 2**31, -1e10, 1e10, 1e-30, 3e38]


def edge_values(name):
    """No denormal is among them: compiled code takes those for zero."""
    if name == "bool":
        return np.array([False, True])
    if name.startswith("float"):
        return np.array([*_REAL, -math.inf, math.inf, math.nan], name)
    least, most = int(np.iinfo(name).min), int(np.iinfo(name).max)
    return np.array(
        sorted({least, least + 1, most - 1, most, *(x for x in _WHOLE if least <= x <= most)}), name
    )


def operands(first, second):
    """Two matrices that pair each edge value of one type with each of the other."""
    return list(np.meshgrid(edge_values(first), edge_values(second), indexing="ij"))


@dataclass(frozen=True)
class Case:
    ours: Callable
    numpy: Callable | None = None
    """By default the same function, on arrays."""
    kinds: str = "buif"
    types: str = "same"
    """How the operands' type is promoted first: `same`, `counted` (booleans as int64), or `float`."""
    rounds: bool = False
    """Whether floats may differ in their last bits."""

    def expected(self, *arrays):
        arrays = [self._promoted(array, arrays) for array in arrays]
        with np.errstate(all="ignore"):
            return np.asarray((self.numpy or self.ours)(*arrays))

    def _promoted(self, array, arrays):
        floats = [each.dtype for each in arrays if each.dtype.kind == "f"]
        if self.types == "float" or (floats and self.types == "counted"):
            return array.astype(floats[0] if floats else np.float32)
        return array.astype(np.int64) if self.types == "counted" and arrays[-1].dtype == bool else array


def counted(ours, numpy=None, **keys):
    return Case(ours, numpy, types="counted", **keys)


def real(ours, numpy=None):
    return Case(ours, numpy, types="float", rounds=True)


def in_float64(function):
    return lambda *arrays: function(*(each.astype(np.float64) for each in arrays)).astype(arrays[0].dtype)


def at_limits(function, lowest, highest):
    """With the values that it tends to at the two infinities."""
    return in_float64(lambda x: np.select([x == -np.inf, x == np.inf], [lowest, highest], function(x)))


def summed(function):
    """Integers are summed in int64."""
    return lambda x: function(x if x.dtype.kind == "f" else x.astype(np.int64))


def averaged(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype if x.dtype.kind == "f" else np.float32)


def cast(name):
    """NumPy leaves a float outside an integer type's range to the CPU. Ours gives what x86-64 does."""

    def numpy(x):
        if x.dtype.kind == "f" and np.dtype(name).kind in "iu":
            signed = np.int32 if name in ("uint8", "int32") else np.int64
            least = float(np.iinfo(signed).min)
            x = np.where(abs(x) < -least, x, least).astype(signed)
        return x.astype(name)

    return Case(lambda x: x.astype(name), numpy)


def moderate(x):
    """Floats whose sums do not depend on their order. All integers stay."""
    return x.clip(-256, 256) if isinstance(x, np.ndarray) else x.clamp(-256, 256)


def tame(x):
    return moderate(x) if x.dtype.kind == "f" else x


def common_type(a, b):
    """NumPy's, but an integer does not widen a float."""
    return b.dtype if b.dtype.kind == "f" else np.result_type(a, b)


def added_rows(x):
    table = np.zeros_like(x[:2])
    np.add.at(table, np.arange(len(x)) % 2, x)
    return table


erf = np.vectorize(math.erf)
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
NUMBERS = [-(2**70), -1, 0, 256, 2**31, 2**63, 0.1, 2**24 + 0.5, math.nan]

UNARY = {
    "-x": counted(operator.neg),
    "abs": counted(abs),
    "~x": Case(operator.invert, kinds="bui"),
    "floor": Case(Tensor.floor, np.floor),
    **{
        name: real(getattr(Tensor, name), getattr(np, name))
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
    },
    "erf": real(Tensor.erf, in_float64(erf)),
    "relu": counted(Tensor.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": real(Tensor.sigmoid, in_float64(lambda x: 1 / (1 + np.exp(-x)))),
    "elu": real(functional.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    "gelu": real(functional.gelu, at_limits(lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, 0, np.inf)),
    "silu": real(functional.silu, at_limits(lambda x: x / (1 + np.exp(-x)), 0, np.inf)),
    "softplus": real(functional.softplus, lambda x: np.logaddexp(x, 0)),
    "leaky_relu": real(functional.leaky_relu, lambda x: np.where(x > 0, x, 0.01 * x)),
    **{f"astype {name}": cast(name) for name in TYPES},
    **{f"x ** {n}": counted(lambda x, n=n: x**n, rounds=True) for n in (0, 1, 2, 3, 13)},
    **{f"x ** {n}": real(lambda x, n=n: x**n) for n in (-1, 0.5, 2.0, 1.5)},
    "x + 1": counted(lambda x: x + 1),
    "200 - x": counted(lambda x: 200 - x),
    "x * 0.5": real(lambda x: x * 0.5),
    "x / 256": real(lambda x: x / 256),
    "x / 0": real(lambda x: x / 0),
    "x / -0": real(lambda x: x / 0.0 - x / -0.0),
    **{f"x // {n}": counted(lambda x, n=n: x // n) for n in (0, 10)},
    **{f"x % {n}": counted(lambda x, n=n: x % n) for n in (0, 3, 10)},
    "x // -1": Case(lambda x: x // -1, kinds="if"),
    "7 // x": counted(lambda x: 7 // x),
    "7 % x": counted(lambda x: 7 % x),
    **{
        f"{compare.__name__} {number}": Case(lambda x, f=compare, n=number: f(x, n), kinds="uif")
        for compare, number in itertools.product((operator.lt, operator.ge, operator.eq), NUMBERS)
    },
    "clamp": Case(lambda x: x.clamp(1, 200), lambda x: x.clip(1, 200), kinds="uif"),
    "wide clamp": Case(lambda x: x.clamp(-(2**70), 2**70), lambda x: x.clip(-(2**70), 2**70), kinds="uif"),
    **{
        f"{name} {axis}": Case(operator.methodcaller(name, axis))
        for name, axis in itertools.product(("max", "min", "argmax", "any", "all"), (0, 1))
    },
    "sum": Case(lambda x: tame(x)[:-1].sum(0), summed(lambda x: tame(x)[:-1].sum(0)), rounds=True),
    "sum of equals": Case(lambda x: x.sum(1), summed(lambda x: x.sum(1)), rounds=True),
    "mean": Case(lambda x: tame(x).mean(1), lambda x: averaged(lambda y: y.mean(1))(tame(x)), rounds=True),
    "var": Case(lambda x: x[-2:].var(0), averaged(lambda x: x[-2:].var(0)), kinds="bui", rounds=True),
    "empty sum": Case(lambda x: x[:0].sum(0), summed(lambda x: x[:0].sum(0))),
    "empty mean": Case(lambda x: x[:0].mean(0), averaged(lambda x: x[0] * np.nan)),
    "empty any": Case(lambda x: x[:0].any(0)),
    "empty all": Case(lambda x: x[:0].all(0)),
    "empty product": Case(lambda x: x[:, :0] @ x[:0]),
    "softmax": Case(
        lambda x: x[:2].softmax(0),
        averaged(lambda x: np.exp(x[:2] - x[:2].max(0)) / np.exp(x[:2] - x[:2].max(0)).sum(0)),
        kinds="buf",
        rounds=True,
    ),
    "views": Case(lambda x: x.T.reshape(-1)[1:][None, ::-2]),
    "broadcast": Case(lambda x: x.broadcast_to((2, *x.shape)), lambda x: np.stack([x, x])),
    "pick": Case(lambda x: x[[1, 0, 1]]),
    "pad": Case(lambda x: functions.pad(x, [(1, 0), (0, 2)]), lambda x: np.pad(x, [(1, 0), (0, 2)])),
    "concat": Case(lambda x: lockgrad.concat([x, x.T], 1), lambda x: np.concatenate([x, x.T], 1)),
    "windows": Case(
        lambda x: x[None, ..., None].apply(views.Windows((2, 1), (1, 1)))[0, ..., 0],
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 1)),
    ),
    "add rows": Case(
        lambda x: tame(x).apply(rows.ScatterAdd(2), lockgrad.arange(len(x)) % 2),
        lambda x: added_rows(tame(x)),
        kinds="f",  # Only gradients go through it.
        rounds=True,
    ),
    "shift": Case(
        lambda x: x.apply(elementwise.SHIFT_RIGHT, lockgrad.full((), 3, x.dtype)),
        lambda x: x >> 3,
        kinds="ui",
    ),
}

BINARY = {
    "+": counted(operator.add),
    "-": counted(operator.sub),
    "*": Case(operator.mul, lambda a, b: np.multiply(a, b, dtype=common_type(a, b))),
    "/": real(operator.truediv),
    "//": counted(operator.floordiv),
    "%": counted(operator.mod),
    "float **": real(lambda a, b: (a * 1.0) ** b),
    "integer **": counted(lambda a, b: a ** (b * (b > 0)), kinds="bui"),
    **{compare.__name__: Case(compare) for compare in COMPARISONS},
    "< a scalar tensor": Case(lambda a, b: a < b[0, -1, ...]),
    "&": Case(operator.and_, kinds="bui"),
    "|": Case(operator.or_, kinds="bui"),
    "maximum": counted(lockgrad.maximum, np.maximum),
    "minimum": counted(lockgrad.minimum, np.minimum),
    "where": Case(
        lambda a, b: lockgrad.where(a, a, b), lambda a, b: np.where(a, a, b).astype(common_type(a, b))
    ),
    "@": Case(lambda a, b: a @ b.T, kinds="bui"),
    "@ a vector": Case(lambda a, b: a @ b[0], kinds="bui"),
    "float @": real(lambda a, b: moderate(a * 1.0)[:-1] @ moderate(b * 1.0).T[:-1, :-1][[0] * b.shape[1]]),
}


def cases_for(first, second):
    """The table's cases that take these types, as functions of both operands, with NumPy's results."""
    a, b = operands(first, second)
    found = {}
    for name, case in BINARY.items():
        if {a.dtype.kind, b.dtype.kind} <= set(case.kinds):
            found[name] = (case.ours, case.expected(a, b), case.rounds)
    for name, case in UNARY.items() if first == second else ():
        if a.dtype.kind in case.kinds:
            found[name] = (lambda a, b, case=case: case.ours(a), case.expected(a), case.rounds)
    return found


def mismatches(cases, results):
    """What is wrong with each result that is not NumPy's."""
    wrong = {}
    for (name, (_, expected, rounds)), found in zip(cases.items(), results, strict=True):
        tolerance = 16 * np.finfo(expected.dtype).eps if rounds and expected.dtype.kind == "f" else 0
        try:
            if tolerance:
                np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, strict=True)
        except AssertionError as error:
            wrong[name] = str(error)
    return wrong


ALL_PAIRS = [*zip(TYPES, TYPES, strict=True), *MIXED_TYPES]


def assert_like_numpy(compute, first, second, leave_out=()):
    """`compute(function, a, b)` gives the function's results. They all come from one step."""
    cases = {name: case for name, case in cases_for(first, second).items() if name not in leave_out}
    results = compute(lambda a, b: [ours(a, b) for ours, *_ in cases.values()], *operands(first, second))
    wrong = mismatches(cases, results)
    assert not wrong, "\n".join(f"{name}:{problem}" for name, problem in wrong.items())
