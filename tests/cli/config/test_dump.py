import dataclasses
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML as Yaml  # noqa: N811

from lockgrad.optim.schedulers import Scheduler, propose
from lockgrad_cli.config import load_config, to_tree
from lockgrad_cli.config.document import Origin
from lockgrad_cli.config.dump import dump_config, to_yaml
from lockgrad_cli.config.yaml_reader import read_yaml
from tests.config_files import YAML, load, problem

ROOT = Path(__file__).parents[3]
JOBS = [
    *sorted((ROOT / "configs").glob("*.*ml")),
    *sorted(ROOT.glob("tests/reference/control_flow/*/job.yaml")),
    *sorted(ROOT.glob("tests/reference/layers/*/job.yaml")),
]


def read_as_yaml_1_1(text):
    return Yaml(typ="safe", pure=True).load("%YAML 1.1\n---\n" + text)


def assert_loads_back(config):
    text = dump_config(config)
    assert load(text, name="elsewhere/config.yaml") == config
    uncommented = re.sub(r"# (.*)  \(derived\)", r"\1", text)
    assert read_as_yaml_1_1(uncommented) == to_tree(config)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: f"{job.parent.name}/{job.name}")
def test_a_dump_loads_back_equal(job):
    assert_loads_back(load_config(job))


@pytest.mark.parametrize("name", sorted(Scheduler.types))
def test_a_filled_scheduler_loads_back_equal(name):
    assert_loads_back(dataclasses.replace(load(), scheduler=propose(name, learning_rate=1e-5, steps=100)))


def test_a_dump_has_the_defaults_and_absolute_paths(tmp_path):
    text = dump_config(load(YAML, "network={type: python, factory: 'a b.py:Net', args: {x: [null, 1]}}"))
    tree = read_as_yaml_1_1(text)
    assert (tree["mode"], tree["data"]["batch_size"]) == ("static", 128)
    assert "  # shuffle: true  (derived)\n" in text
    assert (tree["network"]["factory"], tree["network"]["args"]) == (
        f"{tmp_path.as_posix()}/a b.py:Net",
        {"x": [None, 1]},
    )
    assert "epsilon: 1.0e-08\n" in text


def test_a_config_whose_dump_would_be_refused_is_refused_itself():
    text = YAML.replace(
        "- relu", "- &a {type: residual, layers: [" + "layer_norm, " * 100 + "]}" + "\n    - *a" * 90
    )
    assert "more than 20,000 values" in problem(text)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.text(), SCALARS | st.lists(SCALARS, max_size=3), min_size=1, max_size=4))
@example({"y": ["no", "Off", "1e-3", "1:30", "010", "2024-01-01", "~", "=", "", 1e-8, 1e22], "<<": 1})
def test_both_versions_of_yaml_read_any_value_alike(tree):
    text = to_yaml(tree)
    assert repr(read_yaml(text, Origin(), []).plain()) == repr(tree)
    assert repr(read_as_yaml_1_1(text)) == repr(tree)
