"""The guard on paths that the user names, through the commands that write to them."""

import os
import shutil

import pytest

from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.predictions import predictions_file
from lockgrad_cli.runs.outputs import check_output
from tests.jobs import linear, run, trainer
from tests.systems import link
from tests.trained_runs import shop_columns, write_config, write_table

ENCODING = Encoding(task=Task.VALUES, dtype="float32", fields={})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A model and a GAN, trained on a file that has the very header of a file of predictions."""
    folder, columns = tmp_path_factory.mktemp("project"), shop_columns(20)
    training = {"prediction_1": columns["size"], "prediction_2": columns["price"]}
    for name in ("train.csv", "test.csv", "new.csv", "copy.csv"):
        write_table(folder / name, training)
    write_table(folder / "other.csv", {"size": columns["size"], "prediction": columns["price"]})
    data = {"type": "table", "path": "train.csv", "validation": {"path": "test.csv"}}
    quick = {"mode": "eager", "train": {"steps": 1}}
    run(write_config(folder, data | {"target": "prediction_2"}, loss="mse", **quick), out="model")
    parts = {"generator": {"layers": [linear("auto")]}, "discriminator": {"layers": [linear("auto")]}}
    run(write_config(folder, data, {"type": "gan", **parts}, loss=None, **quick), out="gan")
    os.link(folder / "train.csv", folder / "hard link.csv")
    return folder


@pytest.fixture(params=["predict", "sample", "export"])
def command(request, project):
    """A command line that lacks only the path to write."""
    return {
        "predict": ["predict", project / "model", project / "new.csv", "--keep", "all", "--out"],
        "sample": ["sample", project / "gan", "--out"],
        "export": ["export", project / "model", "--onnx"],
    }[request.param]


@pytest.mark.parametrize(
    "name",
    [
        *(
            "train.csv",
            "test.csv",
            "new.csv",
            "copy.csv",
            "other.csv",
            "link.csv",
            "hard link.csv",
            "job.yaml",
        ),
        *("model/config.yaml", "gan/model.safetensors", "linked run/best.safetensors"),
    ],
)
def test_what_is_not_the_commands_own_output_is_kept(command, project, name):
    for path, target in ((project / "link.csv", "train.csv"), (project / "linked run", "model")):
        if name.startswith(path.name):
            link(path, target)
    before = (project / name).read_bytes()
    assert "--force" in trainer(*command, project / name, exit_code=2)
    assert (project / name).read_bytes() == before


def test_a_name_that_a_run_has_a_use_for_is_refused_even_if_it_is_free(command, project):
    out = project / "model" / "checkpoints" / "step-000000009.safetensors"
    assert "belongs to the run" in trainer(*command, out, exit_code=2)
    assert not out.exists()


def test_an_earlier_output_is_replaced_even_in_the_run_folder(command, project):
    out = project / "model" / command[0]
    trainer(*command, out)
    first = out.stat().st_ino
    trainer(*command, out)
    assert out.stat().st_ino != first


def test_force_replaces_any_file(command, project, tmp_path):
    out = shutil.copy(project / "job.yaml", tmp_path / "job.yaml")
    trainer(*command, out, "--force")
    trainer(*command, tmp_path / "fresh")
    assert out.read_bytes() == (tmp_path / "fresh").read_bytes()


def test_another_commands_output_and_an_edited_sample_are_kept(project, tmp_path):
    out = tmp_path / "out.csv"
    trainer("sample", project / "gan", "--out", out)
    trainer("export", project / "model", "--onnx", out, exit_code=2)
    out.write_text(out.read_text() + "1,2\n")
    trainer("sample", project / "gan", "--out", out, exit_code=2)


def test_an_exported_model_is_known_by_its_content(project, tmp_path):
    trainer("export", project / "model", "--onnx", tmp_path / "first.onnx")
    moved = (tmp_path / "first.onnx").rename(tmp_path / "moved.onnx")
    assert "Wrote" in trainer("export", project / "model", "--onnx", moved)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "prediction\n1.5\n",
        "id,town,prediction\n",
        "file,prediction,probability\n",
        'id,prediction,probability_no,"probability_yes, surely"\r\n',
        '[\n{"prediction": 1.5}\n]\n',
    ],
)
def test_predictions_are_known_by_their_header(text, tmp_path):
    (tmp_path / "out").write_bytes(text.encode())
    assert check_output(tmp_path / "out", predictions_file(ENCODING, ["id,town"])) is None


def test_another_table_that_ends_in_a_column_called_prediction_is_kept(tmp_path):
    (tmp_path / "out").write_text("size,prediction\n1,2\n")
    with pytest.raises(InputError, match="does not look like a file of predictions"):
        check_output(tmp_path / "out", predictions_file(ENCODING, ["id"]))


def test_a_place_that_cannot_be_written_is_refused_before_the_data_is_read(project):
    arguments = ["predict", project / "model", project / "missing.csv", "--out"]
    assert "is a folder" in trainer(*arguments, project, exit_code=2)
    assert "cannot create" in trainer(*arguments, project / "job.yaml" / "out.csv", exit_code=2)
