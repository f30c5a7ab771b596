import inspect
import json
import re
from pathlib import Path

from click.testing import CliRunner

from lockgrad.component import Component
from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.commands import main
from lockgrad_cli.config.schema import json_schema

DOCS = Path(__file__).parents[3] / "docs"


def test_the_command_prints_a_schema_whose_references_all_resolve():
    output = CliRunner().invoke(main, ["schema"], catch_exceptions=False).stdout
    schema = json.loads(output)
    assert schema["required"] == ["data", "network"]
    assert set(re.findall(r'"#/\$defs/([^"]+)"', output)) == set(schema["$defs"])
    assert {f"Scheduler.{name}" for name in Scheduler.types} <= set(schema["$defs"])


def test_a_type_has_its_spellings_bounds_and_defaults():
    definitions = json_schema()["$defs"]
    step_decay = definitions["Scheduler.step_decay"]
    keys = step_decay["properties"]
    assert (step_decay["required"], step_decay["additionalProperties"]) == (["type", "step_size"], False)
    assert keys["type"] == {"enum": ["step_decay", "StepDecay"]}
    assert (keys["step_size"]["minimum"], keys["gamma"]["default"], "lr" in keys) == (1, 0.1, True)
    bare_names = definitions["Scheduler"]["anyOf"][-1]["enum"]
    assert "cosine_annealing_decay" in bare_names
    assert "step_decay" not in bare_names


def test_every_type_and_key_is_described():
    schema = json_schema()
    tables = {"Job": schema} | schema["$defs"]
    # A dataclass without a docstring gets its signature for one.
    bare = [name for name, table in tables.items() if re.match(r"\w+\(.*\)$", table["description"])]
    for name, table in tables.items():
        keys = table.get("properties", {})
        bare += [f"{name}.{key}" for key in keys if key != "type" and not keys[key]["description"]]
    assert not bare


def test_the_reference_is_current():
    printed = CliRunner().invoke(main, ["schema", "--markdown"], catch_exceptions=False).stdout
    written = (DOCS / "config.md").read_text(encoding="utf-8")
    is_current = written == printed
    assert is_current, "run: trainer schema --markdown > docs/config.md"


def test_no_key_is_lost_for_want_of_a_dataclass_decorator():
    for family in Component.__subclasses__():
        for kind in family.types.values():
            annotated = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
            assert annotated <= {*kind.__dataclass_fields__, *inspect.get_annotations(Component), "_"}, kind
