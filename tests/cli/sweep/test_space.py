import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.sweep.space import SearchSpace


def test_all_is_every_type_once():
    axes = SearchSpace.parse("all", "AdamW, all", [], seeds=2)
    assert (len(axes.schedulers), len(axes.optimizers), axes.optimizers[0]) == (16, 9, "adamw")
    assert (len(axes.combinations()), axes.run_count) == (144, 288)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 0.01,1e-3", ["1e-3", "0.01"]),
        ("[1, 2],[3]", ["[1, 2]", "[3]"]),
        ("{type: value, max: 1},null", ["{type: value, max: 1}", "null"]),
        ("'a,b',\"c,]\"", ["'a,b'", '"c,]"']),
        ("it's,that's", ["it's", "that's"]),
        ("min(x, 1),x == 2", ["min(x, 1)", "x == 2"]),
    ],
)
def test_a_grid_splits_at_the_commas_between_values(text, values):
    assert SearchSpace.parse(None, None, [f"key={text}"]).grid == {"key": values}


def test_a_label_tells_its_keys_apart_in_few_words():
    grid = ["optimizer.lr=1", "network.layers.0.out=8", "network.layers.2.out=4"]
    assert (
        SearchSpace.parse(None, "sgd", grid).combinations()[0].label
        == "sgd lr=1 layers.0.out=8 layers.2.out=4"
    )


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("step_decy", None, []), "did you mean `step_decay`"),
        ((None, "sgd,", []), "choose from all, "),
        ((None, None, ["seed"]), "write KEY=V1,V2"),
        ((None, None, ["seed=1,,2"]), "write KEY=V1,V2"),
        ((None, None, ["optimizer.lr=1", "optimizer.learning_rate=2"]), "given twice"),
        ((None, "all", ["optimizer.type=sgd"]), "vary the same thing"),
        ((None, None, ["seed=1,2"], 2), "vary the same thing"),
        ((None, None, [f"key{index}=1,2" for index in range(40)]), "the limit is 1,000"),
    ],
)
def test_refusals(arguments, problem):
    with pytest.raises(InputError, match=problem):
        SearchSpace.parse(*arguments)
