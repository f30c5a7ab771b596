import numpy as np
import pytest

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import LoadOptions, Synthetic
from lockgrad_cli.data.synthetic import SyntheticField
from lockgrad_cli.errors import InputError


def made(seed=0, **fields):
    source = Synthetic(fields={name: SyntheticField(**keys) for name, keys in fields.items()})
    return source.load(LoadOptions(seed=seed)).training.fields


def test_fills():
    fields = made(
        ones={"shape": [500, 2], "fill": "ones"},
        half={"shape": [500], "fill": 0.5},
        normal={"shape": [500, 8]},
        uniform={"shape": [500], "fill": "uniform"},
        ids={"shape": [500], "fill": "integers", "high": 3},
    )
    np.testing.assert_array_equal(fields["ones"], np.ones((500, 2), np.float32), strict=True)
    assert set(fields["half"]) == {0.5}
    assert fields["normal"].std() == pytest.approx(1, abs=0.05)
    assert 0 <= fields["uniform"].min() < fields["uniform"].max() < 1
    assert (set(fields["ids"]), fields["ids"].dtype) == ({0, 1, 2}, np.int64)


def test_draws_depend_on_the_seed_and_the_name_alone():
    field = {"shape": [4]}
    both = made(a=field, b=field)
    assert both["b"].tolist() == made(b=field)["b"].tolist() != both["a"].tolist()
    assert both["b"].tolist() != made(seed=1, b=field)["b"].tolist()


def test_refusals():
    with pytest.raises(InputError, match="EB of memory"):
        made(x={"shape": [10**9, 10**9]})
    with pytest.raises(ArgumentError, match="`high` go together"):
        made(x={"shape": [3], "fill": "integers"})
    with pytest.raises(InputError, match="same length"):
        made(x={"shape": [3]}, y={"shape": [4]})
