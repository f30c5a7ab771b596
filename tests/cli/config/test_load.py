"""Damaged configs give a config or a refusal, and never any other exception."""

import copy
import functools
import operator
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad.specs import Layer
from lockgrad_cli.config import ConfigError, load_config, parse_config, to_tree
from lockgrad_cli.config.dump import dump_config
from lockgrad_cli.data import Source
from tests.config_files import TOML, YAML, load, problem
from tests.systems import link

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


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("job.toml", TOML)], ids=["yaml", "toml"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(name, text, newline, encoding):
    assert load(text.replace("\n", newline).encode(encoding), name=name) == load()


@pytest.mark.parametrize(("name", "text"), [("a.yml", YAML), ("a.YAML", YAML), ("a.TOML", TOML), ("a", YAML)])
def test_the_suffix_may_be_spelt_in_any_way(name, text):
    assert load(text, name=name) == load()


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("job.toml", TOML)], ids=["yaml", "toml"])
def test_no_break_spaces_from_a_web_page_are_spaces(name, text):
    assert load(text.replace(" ", "\u00a0"), name=name) == load()


@pytest.mark.parametrize(("written", "read"), [("a\u00a0b", "a\u00a0b"), ("'a:\u00a0'", "a:\u00a0")])
def test_a_no_break_space_within_a_value_stays(written, read):
    assert load(YAML.replace("café", written)).name == read


def test_paths_and_the_default_name_come_from_the_file(tmp_path):
    config = load(YAML.replace("name: café\n", ""), name="mes données [1]/été 2.yaml")
    assert (config.name, config.data.path) == ("été 2", tmp_path / "mes données [1]" / "data.npz")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows drops `..` before it follows links")
def test_a_path_climbs_out_of_a_linked_folder_as_the_system_does(tmp_path):
    (tmp_path / "real" / "configs").mkdir(parents=True)
    link(tmp_path / "link", tmp_path / "real" / "configs")
    config = load(YAML.replace("data.npz", "../data.npz"), name="link/job.yaml")
    assert config.data.path == tmp_path / "real" / "data.npz"


def test_a_path_may_start_at_home(monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert load(YAML.replace("data.npz", "~/data.npz")).data.path == tmp_path / "home" / "data.npz"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"# only a comment\n", "is empty"),
        (b"a,b\n1,2\n", "is not a table of keys"),
        (b"PK\x03\x04\x00\x00\x81", "not a text file"),
        (b"```yaml\nseed: 1\n```\n", "job.yaml:1: remove the Markdown fence"),
        (b"#" * 1_000_001, "larger than the limit of 1,000,000 bytes"),
    ],
    ids=["nothing", "comment", "csv", "zip", "fence", "large"],
)
def test_what_is_no_config_is_refused(content, cause):
    assert cause in problem(content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("jbo.yaml", "no such file; did you mean `job.yaml`"), ("x/y", "trainer init"), (".", "is a folder")],
)
def test_a_file_that_is_not_there_is_refused(name, cause):
    load()
    with pytest.raises(ConfigError, match=cause):
        load_config(Path(name))
