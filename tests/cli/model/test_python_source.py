import sys
import textwrap

import numpy as np
import pytest

from lockgrad_cli import load_run
from tests.jobs import refusal, regression_rows, training_of, weights_of, write_job
from tests.trained_runs import moved_run

NET = """\
from lockgrad import nn

class Net(nn.Module):
    def __init__(self, width=1):
        super().__init__()
        self.layers = [nn.Linear(3, width)]

    def forward(self, x):
        return self.layers[0](x)
"""


def write_model(folder, source=NET, factory="Net", **network):
    (folder / "model.py").write_text(textwrap.dedent(source))
    return write_job(folder, network={"type": "python", "factory": f"model.py:{factory}", **network})


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [("x", ("x",)), ("y, x", ("y", "x")), ("x, scale=2", ("x",)), ("x, **others", ("x",))],
)
def test_forward_gets_the_fields_that_it_names(arguments, fields, tmp_path):
    model = training_of(write_model(tmp_path, NET.replace("self, x", f"self, {arguments}"))).model
    assert model.fields == fields
    assert list(model.trainable()) == ["layers.0.weight", "layers.0.bias"]


@pytest.mark.parametrize(
    ("old", "new", "place", "words"),
    [
        ("class Net(", "class Net((", "model.py:3", "SyntaxError"),
        ("from lockgrad import nn", "import no_such_library", "model.py:1", "ModuleNotFoundError"),
        ("from lockgrad import nn", "raise SystemExit(0)", "model.py:1", "SystemExit"),
        ("nn.Linear(3, width)", "nn.Linear(3, widht)", "model.py:6", "NameError"),
        ("self.layers[0](x)", "self.layers[0](x.T)", "model.py:9", "cannot multiply [3, 8] by [3, 1]"),
        ("self.layers[0](x)", "self.layers[0](x) * x.sum().item()", "model.py:9", "`.item()`"),
        ("self.layers[0](x)", "self.layers[0](x) if x > 0 else x", "model.py:9", "single number"),
    ],
)
def test_a_failure_quotes_the_users_line(old, new, place, words, tmp_path):
    message = refusal(write_model(tmp_path, NET.replace(old, new)))
    assert f"{place}: " in message
    assert message.count("model.py") == 1
    assert words in message
    assert new in message


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        (
            NET,
            {"factory": "Nett"},
            "network.factory: model.py has no class or function `Nett`; it defines Net",
        ),
        (
            NET,
            {"args": {"widht": 2}},
            "network.args: do not fit `Net`: got an unexpected keyword argument 'widht'",
        ),
        ("def Net(): pass", {}, "must give a `lockgrad.nn.Module`, not NoneType"),
        (NET + "net = Net()", {"factory": "net"}, "is a module already"),
        (NET.replace("forward", "froward"), {}, "has no `forward`"),
        (NET.replace("self, x", "self, x, z"), {}, "asks for `z`, but the fields are `x`, `y`"),
        (NET.replace("return self.layers[0](x)", "return x, x"), {}, "must return one Tensor, not tuple"),
    ],
)
def test_a_factory_that_does_not_fit_is_refused(source, keys, words, tmp_path):
    assert words in refusal(write_model(tmp_path, source, **keys))


def test_a_missing_file_is_refused(tmp_path):
    job = write_model(tmp_path)
    (tmp_path / "model.py").unlink()
    assert "network.factory: cannot read" in refusal(job)


def test_a_moved_run_has_the_model_and_the_files_that_it_imports(tmp_path):
    def write(folder):
        (folder / "parts.py").write_text(NET)
        return write_model(folder, "from parts import Net")

    search_path, folder, x = list(sys.path), moved_run(write, tmp_path), regression_rows(4)["x"]
    weights = weights_of(folder)
    expected = x @ weights["layers.0.weight"][:, 0] + weights["layers.0.bias"]
    np.testing.assert_allclose(load_run(folder).predict(x), expected, atol=1e-6)
    assert "parts" not in sys.modules
    assert sys.path == search_path
