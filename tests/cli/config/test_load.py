"""Damaged configs give a config or a refusal, and never any other exception."""

import copy
import functools
import operator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lockgrad.network import Layer
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.config import ConfigError, dump_config, parse_config, to_tree
from lockgrad_cli.data import Source
from tests.config_files import TOML, YAML, load

seeded = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SCRAPS = [bytes([byte]) for byte in b"\n\t\r\0\xff\x85 #&*!|>%@`'\"\\[]{},:-?=.09e"]
SCRAPS += [
    b"---\n",
    b"<<: ",
    b"&a ",
    b"*a",
    b"!!int ",
    b"%YAML 1.9\n",
    b"null",
    b"'''",
    b"[[",
    b"\xef\xbb\xbf",
]
EDITS = st.tuples(st.integers(0, 300), st.integers(0, 8), st.lists(st.sampled_from(SCRAPS), max_size=3))
TYPES = [name for family in (Layer, Optimizer, Scheduler, Source) for name in family.types]
ODD_VALUES = [None, True, 0, -1, 2.5, 2**70, 10**400, 1e308, float("nan"), "", "\0", "\ud800", "a:b", "gan"]
ODD_VALUES += [[], [[]], [0, "x"], [None], {}, {"type": None}, {"path": 1}]
RICH = (
    "data.validation={path: test.npz}",
    "optimizer.grad_clip={type: value, max: 1}",
    "scheduler={type: linear_warmup, warmup_steps: 1, start_lr: 0, end_lr: 1}",
    "scheduler.lr={type: lambda_decay, lr_lambda: x}",
    "network.layers.1={type: switch, cases: [{when: x, layers: [{type: relu, shard: [[1, 1]]}]}]}",
)


def assert_loads_or_refuses(read):
    try:
        config = read()
    except ConfigError as error:
        assert all(str(problem).isprintable() and problem.text for problem in error.problems)
    else:
        assert load(dump_config(config)) == config


def paths_in(tree, path=()):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield (*path, key)
        yield from paths_in(tree[key], (*path, key))


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("job.toml", TOML)], ids=["yaml", "toml"])
@seeded
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_damaged_bytes(name, text, edits):
    content = text.encode()
    for place, cut, scraps in edits:
        content = content[:place] + b"".join(scraps) + content[place + cut :]
    assert_loads_or_refuses(lambda: load(content, name=name))


@pytest.fixture
def tree():
    return to_tree(load(YAML, *RICH))


@seeded
@given(data=st.data())
def test_an_odd_value_at_any_key(tree, data):
    tree = copy.deepcopy(tree)
    *above, key = data.draw(st.sampled_from(list(paths_in(tree))))
    value = data.draw(st.sampled_from(ODD_VALUES) | st.sampled_from(TYPES))
    functools.reduce(operator.getitem, above, tree)[key] = value
    assert_loads_or_refuses(lambda: parse_config(tree, Path()))


@seeded
@given(data=st.data())
def test_a_damaged_override(tree, data):
    path = data.draw(st.sampled_from(list(paths_in(tree))))
    tail = data.draw(st.sampled_from(["", "", ".0", ".lr", ".type", ".-9", "."]))
    value = b"".join(data.draw(st.lists(st.sampled_from(SCRAPS), max_size=3))).decode(
        errors="surrogateescape"
    )
    assert_loads_or_refuses(lambda: parse_config(tree, Path(), [f"{'.'.join(map(str, path))}{tail}={value}"]))
