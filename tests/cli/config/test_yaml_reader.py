import math

import pytest

from lockgrad_cli.config.yaml_reader import resolve
from tests.config_files import YAML, load, problem, problems


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, word) for word in ("off", "y", "no", "Yes", "2024-01-01", "1:30", "1.2.3", "_1", "e3", "٣")],
        *[("1e-3", 0.001), ("1E3", 1000.0), (".5", 0.5), ("-5.", -5.0), ("+.5e1", 5.0), ("-.inf", -math.inf)],
        *[("010", 10), ("0x1f", 31), ("0o17", 15), ("10_000", 10_000), ("FALSE", False), ("~", None)],
    ],
)
def test_scalars_mean_what_yaml_1_2_says(text, value):
    assert (type(resolve(text)), resolve(text)) == (type(value), value)


def test_words_of_yaml_1_1_are_text_in_a_config():
    config = load(
        "%YAML 1.1\n---\n" + YAML.replace("café", "off").replace("target: y", "target: no") + "...\n"
    )
    assert (config.name, config.data.target, config.optimizer.learning_rate) == ("off", "no", 0.001)


def test_aliases_and_merges_are_spelt_out():
    text = YAML.replace("{type: linear, out: 8}", "&wide {type: linear, out: 8}")
    layers = load(text.replace("- relu", "- *wide\n    - {<<: *wide, out: 3}")).network.layers
    assert [layer.out for layer in layers] == [8, 8, 3, 2]


def test_a_repeated_key_is_reported_with_the_other_problems():
    assert problems(YAML + "  epochs: 6\nseed: -1\n") == [
        "job.yaml:18: train.epochs: this key is given twice (first on line 17)",
        "job.yaml:19: seed: must be a whole number (at least 0), not -1",
    ]


def test_a_python_tag_runs_nothing(tmp_path):
    line = problem(YAML + "seed: !!python/object/apply:os.mkdir [made]\n")
    assert line == "job.yaml:18: seed: the tag `!!python/object/apply:os.mkdir` is not allowed in a config"
    assert not (tmp_path / "made").exists()


def multiplying(template, first="[1]"):
    """Anchors of which each holds the one before it ten times."""
    lines = [f"a{n}: &a{n} " + template.format(", ".join([f"*a{n - 1}"] * 10)) for n in range(1, 13)]
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSED = {
    "aliases": (multiplying("[{}]"), "more than 20,000 values"),
    "long aliases": (f"a: &a {'x' * 2000}\nb: [{'*a, ' * 600}]", "larger than the limit"),
    "deep aliases": (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "nested more than 100 deep"),
    "own alias": ("a: &a [*a]", "no `&a` ends before it"),
    "pattern": ("a: [*.bias]", "put it in quotes"),
    "flow nesting": ("a: " + "[" * 1000 + "]" * 1000, "nested more than 100 deep"),
    "block nesting": ("a:\n" + "- " * 1000, "nested more than 100 deep"),
    "tab": ("a:\n\tb: 1", "job.yaml:19: YAML takes no tab here"),
    "indentation": ("a: 1\n  b: 2", "job.yaml:19: a `:` is out of place"),
    "bracket": ("a: [1, 2\nb: 3", "that starts on line 18"),
    "documents": ("---\na: 1", "job.yaml:18: a second document"),
    "control": ("a: \x1b[31m", "job.yaml:18: the control character U+001B"),
    "escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
    "list as key": ("[a]: 1", "a key must be a plain name"),
    "merge": ("<<: 1", "`<<` takes a table"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_their_cause(text, cause):
    assert cause in problem(YAML + text)


def test_merges_that_multiply_stay_small():
    assert "a0: is not a key" in problems(YAML + multiplying("{{<<: [{}]}}", "{k: 1}"))[0]
