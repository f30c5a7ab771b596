import re
from pathlib import Path

import pytest

from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs.folder import RunFolder, find_runs, source_copy
from lockgrad_cli.runs.summary import Summary
from tests.cli.runs.samples import log_steps, sample_run


def create(out, name="job", **files):
    return RunFolder.create(out, Summary(name=name, total_steps=50), "seed: 1\n", **files)


def test_a_moved_folder_has_its_config_encoding_and_source(tmp_path):
    model = tmp_path / "model.py"
    model.write_text("class Net: ...\n")
    create(tmp_path / "deep" / "run", encoding={"classes": ["é"]}, sources=[model]).close()
    folder = RunFolder.open((tmp_path / "deep" / "run").rename(tmp_path / "moved"))
    assert folder.config_path.read_text() == "seed: 1\n"
    assert folder.read_encoding() == {"classes": ["é"]}
    assert (folder.path / source_copy(model)).read_text() == "class Net: ...\n"
    assert list((tmp_path / "deep").iterdir()) == []


def test_default_folders_are_under_runs_and_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with create(None, "../my job/é") as first, create(None, "../my job/é") as second:
        assert first.path != second.path
        assert re.fullmatch(r"runs/my-job-é-\d{8}-\d{6}", first.path.as_posix())


def test_an_empty_folder_is_taken_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create(Path()).close()
    assert Path("summary.json").exists()


@pytest.mark.parametrize("name", ["notes.txt", ".hidden"])
def test_a_folder_that_holds_anything_is_refused_untouched(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="is not empty"):
        create(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_out_may_be_no_file_and_no_run(tmp_path):
    (tmp_path / "file").touch()
    sample_run(tmp_path / "run")
    for out, problem in (
        ("file", "is a file"),
        ("file/run", "cannot create"),
        ("run", "already holds a run"),
    ):
        with pytest.raises(InputError, match=problem):
            create(tmp_path / out)


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(TrainerError):
        create(tmp_path / "run", sources=[tmp_path / "missing.py"])
    assert list(tmp_path.iterdir()) == []


def test_a_folder_has_one_writer(tmp_path):
    with create(tmp_path / "run"):
        with pytest.raises(InputError, match="in use"):
            RunFolder.open(tmp_path / "run").lock()
        with pytest.raises(InputError, match="in use"):
            create(tmp_path / "run")
    RunFolder.open(tmp_path / "run").lock().close()


def test_a_run_whose_process_is_gone_is_killed_at_its_last_logged_step(tmp_path):
    with create(tmp_path / "run") as folder, folder.metrics_writer() as writer:
        log_steps(writer, 1, 4)
        writer.write({"step": 4, "val_loss": 2.0})
        assert folder.current_summary()[0] == "running"
    state, summary = folder.current_summary()
    assert (state, summary.steps, summary.final) == ("killed", 4, {"lr": 0.01, "loss": 0.25, "val_loss": 2.0})


@pytest.mark.parametrize(("name", "problem"), [("missing", "no such folder"), (".", "it has no summary")])
def test_only_a_run_folder_opens(tmp_path, name, problem):
    with pytest.raises(InputError, match=problem):
        RunFolder.open(tmp_path / name)


def test_the_best_weights_come_before_the_last(tmp_path):
    folder = sample_run(tmp_path / "run")
    with pytest.raises(InputError, match=r"no model\.safetensors yet"):
        folder.weights_path()
    folder.model_path.touch()
    assert folder.weights_path() == folder.model_path
    folder.best_path.touch()
    assert (folder.weights_path(), folder.weights_path(last=True)) == (folder.best_path, folder.model_path)


def test_runs_are_found_in_sweeps_too(tmp_path):
    paths = [sample_run(tmp_path / name).path for name in ("a", "sweep/b")]
    assert find_runs(tmp_path) == paths
    assert find_runs(paths[0]) == paths[:1]
