import numpy as np
import pytest

from lockgrad import Tensor
from lockgrad.specs import Field
from lockgrad.zoo.ensemble import Ensemble

SIZES = {"members": 3, "hidden": (5, 4), "bins": 4, "number_dim": 2, "id_dim": 2, "dropout": 0.0}
ROWS = 41


def columns():
    generator = np.random.default_rng(0)
    amount, flag = generator.lognormal(size=ROWS), generator.random(ROWS) < 0.2
    return np.stack([amount, 3 * flag - 1, np.full(ROWS, 7), generator.normal(size=ROWS)], 1).astype(
        "float32"
    )


def fitted(arrays, numbers=(0, 2, 3), **keys):
    fields = {name: Field(array.shape, array.dtype, *keys.get(name, ())) for name, array in arrays.items()}
    model = Ensemble(fields, numbers, 2, **SIZES)
    generator = np.random.default_rng(1)
    for parameter in model.parameters():
        parameter.assign(generator.normal(0, 0.3, parameter.shape))
    model.fit(arrays, np.arange(ROWS))
    return model


def outputs(model, **arrays):
    return model(**{name: Tensor(array) for name, array in arrays.items()}).array


def test_a_member_is_a_network_on_scaled_columns_and_their_ramps():
    x = columns()
    model = fitted({"x": x})
    weights = {name: tensor.array for name, tensor in model.named_parameters().items()}
    first, median, third = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    z = (x - median) / np.where(third > first, third - first, 1)
    z[:, 1] = (x[:, 1] - x[:, 1].mean()) / 3
    z /= np.sqrt(1 + z**2 / 9)
    gain = np.sqrt(ROWS / 3) / 8
    for member in range(3):
        hidden = z @ (weights["columns.weight"][member] * (1 + 4 * weights["columns.scale"][member]))
        for number, place in [(0, 0), (2, 3)]:
            edges = np.sort(z[:, place])[::10]
            ramps = np.stack([np.interp(z[:, place], edges[i : i + 2], [0, 1]) for i in range(4)], 1)
            embedded = gain * (ramps - ramps.mean(0)) @ weights["numbers.ramps"][number, :, member]
            embedded += z[:, place, None] * weights["numbers.line"][number, member]
            embedded *= 1 + 4 * weights["numbers.scale"][number, member]
            hidden += embedded @ weights["numbers.weight"][member, 2 * number : 2 * number + 2]
        hidden += weights["bias"][member]
        for layer in ("hidden.0", "output"):
            hidden = hidden / (1 + np.exp(-hidden))
            hidden = hidden @ weights[f"{layer}.weight"][member].T + weights[f"{layer}.bias"][member]
        np.testing.assert_allclose(outputs(model, x=x)[:, member], hidden, atol=1e-5)


def test_a_wild_value_counts_like_a_large_one():
    x = columns()
    model, large, wild = fitted({"x": x}), x.copy(), x.copy()
    large[:, 0], wild[:, 0] = 1e4, 3e38
    np.testing.assert_allclose(outputs(model, x=wild), outputs(model, x=large), atol=1e-5)


def test_the_quantiles_of_a_long_table_do_not_follow_a_period_of_its_rows():
    x = np.tile(np.arange(8, dtype="float32"), 1 << 18)[:, None]
    model = Ensemble({"x": Field(x.shape, x.dtype)}, [0], 1, **SIZES)
    model.fit({"x": x}, np.arange(len(x)))
    assert 3 <= model.columns.centre.item() <= 4
    assert 3 <= 1 / model.columns.factor.item() <= 5


def test_words_are_a_linear_model_of_tf_idf_whose_rows_share_its_squared_norm():
    generator = np.random.default_rng(0)
    present = (generator.random((ROWS, 9)) < 0.4) & (np.arange(9) > 0)
    present[0] = False
    bags = np.where(present, np.arange(9), 0)
    model = fitted({"text": bags}, (), text=(9, 0))
    weights = 2 * model.words[0].lookup.weight.array
    features = present * (1 + np.log((1 + ROWS) / (1 + present.sum(0))))
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1)
    found = outputs(model, text=bags)
    np.testing.assert_allclose(found - found[0], (features @ weights).reshape(ROWS, 3, 2), atol=1e-5)
    norm = model.word_norm({"text": Tensor(bags)}).item()
    assert norm == pytest.approx((weights[1:] ** 2).sum(), rel=1e-5)


def test_ids_that_training_never_saw_are_all_alike():
    model = fitted({"user": np.arange(ROWS) % 3}, (), user=(5,))
    found = outputs(model, user=np.arange(5))
    np.testing.assert_array_equal(found[3], found[4])
    assert not np.allclose(found[0], found[4])
