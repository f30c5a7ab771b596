from dataclasses import dataclass

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.errors import TraceError
from tests.modes import assert_same_bits, every_mode


@every_mode
@pytest.mark.parametrize("kind", [nn.Buffer, Tensor])
def test_a_write_to_an_argument_reaches_the_caller(mode, kind):
    increment = lockgrad.compile(lambda count: count.assign(count + 1), mode=mode)
    first, second = kind(0.0), kind(10.0)
    assert [increment(each) is each for each in (first, second, first)] == [True] * 3
    assert (first.item(), second.item()) == (2, 11)


@every_mode
def test_one_tensor_under_two_names_is_one_tensor(mode):
    kept = Tensor(0.0)

    @lockgrad.compile(mode=mode)
    def function(a, b):
        a.assign(a + 1)
        return b + 10 * kept

    other = Tensor(0.0)
    calls = [(other, Tensor(0.0)), (other, other), (kept, other), (other, kept), (Tensor(0.0), Tensor(5.0))]
    assert [function(*call).item() for call in calls] == [0, 2, 12, 11, 15]


@every_mode
def test_one_array_or_float_in_two_places_stays_two_inputs(mode):
    subtract, array = lockgrad.compile(lambda a, b: a - b, mode=mode), np.float32([1])
    assert [subtract(array, array).item(), subtract(array, array + 2).item()] == [0, -2]
    assert [subtract(0.5, 0.5).item(), subtract(0.5, 1.5).item()] == [0, -1]


@every_mode
def test_a_float_keeps_its_precision_and_yields_its_type(mode):
    def function(x, beta):
        return x * (1 - beta), x.sum() * beta, x.astype("int64") * beta, lockgrad.where(x > 0, beta, 0)

    for x in (Tensor(np.float64([3])), Tensor(np.float32([3]))):
        found, expected = lockgrad.compile(function, mode=mode)(x, 0.999), function(x, 0.999)
        assert_same_bits([each.numpy() for each in found], [each.numpy() for each in expected])


@every_mode
def test_equal_arguments_of_different_types_are_told_apart(mode):
    function = lockgrad.compile(lambda flag: lockgrad.full((), 2 if flag is True else 3), mode=mode)
    assert [function(1).item(), function(True).item()] == [3, 2]


@every_mode
def test_changes_to_a_container_reach_the_caller(mode):
    @lockgrad.compile(mode=mode)
    def function(batch, found):
        found.append(batch.pop("y") * 2)

    for value in (1, 2):
        x, found = np.float32([0]), []
        batch = {"x": x, "y": np.float32([value])}
        function(batch, found)
        assert list(batch) == ["x"] and batch["x"] is x
        assert [each.tolist() for each in found] == [[2 * value]]


@every_mode
def test_records_go_in_and_come_out(mode):
    @dataclass
    class Batch:
        x: object

    function = lockgrad.compile(lambda batch: Batch(batch.x + 1), mode=mode)
    results = [function(Batch(Tensor(value))) for value in (1.0, 2.0)]
    assert [result.x.item() for result in results] == [2, 3]


@every_mode
def test_a_write_to_a_numpy_argument_is_refused(mode):
    def function(x):
        x /= 2

    with pytest.raises(TraceError, match=r"test_arguments\.py, line \d+: `/=` would change the caller's"):
        lockgrad.compile(function, mode=mode)(np.ones(2))


@every_mode
def test_arrays_and_floats_answer_isinstance_as_they_would(mode):
    function = lockgrad.compile(lambda x: (isinstance(x, float), isinstance(x, np.ndarray)), mode=mode)
    assert [*map(function, (1.0, np.ones(1), Tensor(1.0)))] == [(True, False), (False, True), (False, False)]


def test_a_change_to_a_container_that_has_two_names_is_refused():
    shared = {"x": Tensor(1.0)}

    def function(given):
        given["x"] = given["x"] + 1
        return shared["x"]

    with pytest.raises(TraceError, match="also reaches by another name"):
        lockgrad.compile(function)(shared)
