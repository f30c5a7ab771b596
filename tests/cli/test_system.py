"""Each command on whichever system runs the tests, and all that Windows does in a way of its own."""

import datetime
import json
import ntpath
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from lockgrad_cli import system
from lockgrad_cli.config import load_config
from lockgrad_cli.data.images import find_pictures
from lockgrad_cli.runs.folder import folder_name
from lockgrad_cli.train.interrupts import catching_interrupts
from tests.cli.sweep.jobs import small_job
from tests.jobs import (
    assert_same_run,
    checkpoints_of,
    refusal,
    run,
    sets,
    summary_of,
    trainer,
    write_gan,
    write_job,
)
from tests.ranks import PATIENCE_SECONDS, TRAINER, on, started, state_of, wait_until
from tests.systems import KEYS, OWN_TERMINAL, only_windows, press
from tests.trained_runs import printed, printed_json, records, shop_columns, write_config, write_table

TOWNS = ["Łódź", "東京"]
ENDLESS = {"train": {"steps": 10**7}, "checkpoint": {"every_steps": 500}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, whose name no code page of Windows can spell."""
    path = tmp_path / "Łódź 東京"
    path.mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def as_windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)
    monkeypatch.setattr(system, "START_METHOD", "spawn")


def write_towns(folder):
    columns = shop_columns(60)
    return write_table(folder / "towns.csv", {"size": columns["size"], "miasto ź": TOWNS * 30})


def test_a_table_goes_from_init_to_report(folder):
    write_towns(folder)
    trainer("init", "--data", "towns.csv", "--target", "miasto ź")
    quick = sets("train.epochs=2", "threads=2")
    trainer("check", "config.yaml")
    trainer("run", "config.yaml", "--out", "run", *quick)
    trainer("resume", "run", *sets("train.epochs=3"))
    trainer("predict", "run", "towns.csv", "--out", "predictions.csv")
    predictions = Path("predictions.csv").read_bytes()
    assert {row["prediction"] for row in records(predictions.decode())} <= set(TOWNS)
    assert 0 <= printed_json("eval", "run", "towns.csv")["accuracy"] <= 1
    assert list(printed_json("explain", "run", "towns.csv")["importance"]) == ["size"]
    trainer("export", "run", "--onnx", "model.onnx")
    trainer("report", "run")
    assert TOWNS[1] in Path("report.html").read_text(encoding="utf-8")
    assert "done" in trainer("runs", ".") and "val_loss" in trainer("show", "run")
    texts = [path for path in folder.rglob("*") if path.suffix in (".yaml", ".json", ".jsonl", ".html")]
    assert len(texts) == 6 and b"\r" not in predictions + b"".join(path.read_bytes() for path in texts)


def test_compare_cv_and_sample(folder):
    job = write_job(folder, data={"validation": 0.2})
    assert printed_json("compare", "eager", "static", job)["agree"]
    assert len(printed_json("cv", job, "--folds", 2)["folds"]) == 2
    trainer("sample", run(write_gan(folder)), "--count", 3, "--out", "rows.csv")
    assert len(records(Path("rows.csv").read_text(encoding="utf-8"))) == 3


def test_a_python_model_is_stored_with_forward_slashes(folder):
    (folder / "net.py").write_text(
        "from lockgrad import nn\n\ndef make():\n    return nn.Linear(3, 1)\n", encoding="utf-8"
    )
    job = write_job(folder, network={"type": "python", "factory": "absent.py:make"})
    trained = run(job, f"network.factory={folder / 'net.py'}:make", f"data.path={folder / 'data.npz'}")
    config = (trained / "config.yaml").read_text(encoding="utf-8")
    assert "source/net.py:make" in config and (folder / "data.npz").resolve().as_posix() in config
    assert len(records(printed("predict", trained, "data.npz")[0])) == 23


def test_under_a_code_page_messages_are_escaped_and_data_stays_utf_8(folder):
    data = {"type": "table", "path": write_towns(folder).name, "target": "miasto ź"}
    trained = run(write_config(folder, data, train={"steps": 2}, mode="eager"))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}

    def output(*arguments):
        return subprocess.run([*TRAINER, *arguments], env=environment, capture_output=True, check=True).stdout

    assert output("predict", trained, "towns.csv") == printed("predict", trained, "towns.csv")[0].encode()
    assert rb"\u6771\u4eac" in output("eval", trained, "towns.csv")


@pytest.mark.slow
def test_a_reader_that_leaves_early_is_no_error_to_print(folder):
    with started(*TRAINER, "predict", run(write_job(folder), "mode=eager"), "data.npz") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


@only_windows
def test_ctrl_break_and_a_closed_window_ask_a_run_to_stop():
    with catching_interrupts() as interrupt:
        signal.raise_signal(signal.SIGBREAK)
    assert interrupt.signal_number == signal.SIGBREAK
    with catching_interrupts() as interrupt:
        threading.Thread(
            target=system._on_console_event, args=[system._CTRL_CLOSE_EVENT], daemon=True
        ).start()
        assert wait_until(lambda: interrupt.signal_number) == system.HANGUP


@pytest.mark.parametrize("key", KEYS)
def test_a_key_stops_a_run_at_a_checkpoint(folder, key):
    job, out = write_job(folder, **ENDLESS), folder / "run"
    with started(*TRAINER, "run", job, "--out", out, **OWN_TERMINAL) as process:
        wait_until(lambda: process.poll() is not None or checkpoints_of(out))
        assert "in use by another process" in trainer("resume", out, exit_code=2)
        assert printed_json("show", out)["status"] == "running"
        press(key, process)
        _, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode - 128 in system.KEY_SIGNALS, errors) == (True, "")
    summary = summary_of(out)
    assert (summary["status"], summary["steps"]) == ("interrupted", max(checkpoints_of(out)))
    trainer("resume", out, *sets(f"train.steps={summary['steps'] + 2}"))


@pytest.mark.parametrize("ending", ["Ctrl-C", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_sweeps_runs_save_checkpoints_and_end_with_it(folder, ending):
    program = "from lockgrad_cli import commands, system; system.START_METHOD = 'spawn'; commands.main()"
    sweep = ["sweep", write_job(folder, **ENDLESS), "--seeds", 2, "--jobs", 2, "--out", "out"]
    outs = [folder / "out" / f"seed={seed}" for seed in range(2)]
    with started(sys.executable, "-c", program, *sweep, **OWN_TERMINAL) as process:
        wait_until(lambda: process.poll() is not None or all(map(checkpoints_of, outs)))
        children = psutil.Process(process.pid).children(recursive=True)
        if ending == "kill":
            next(child for child in children if "spawn_main" in str(child.cmdline())).parent().kill()
        else:
            press(ending, process)
        _, errors = process.communicate(timeout=PATIENCE_SECONDS)  # The children hold its pipes too.
    assert errors == ""
    wait_until(lambda: not any(state_of(child.pid) for child in children))
    for out in outs:
        summary = summary_of(out)
        assert (summary["status"], summary["steps"]) == ("interrupted", max(checkpoints_of(out)))


@pytest.mark.slow
def test_a_search_in_spawned_processes_trains_as_run_does(folder, as_windows):
    search = ["--trials", 2, "--range", "optimizer.lr=0.01..0.1", "--jobs", 2, "--out", "out"]
    result = printed_json("sweep", small_job(folder, mode="static"), *search)
    assert [each["status"] for each in result["runs"]] == ["done", "done"]
    best = Path("out", result["best"])
    trainer("run", best / "config.yaml", "--out", "alone")
    assert_same_run(best, Path("alone"))


def test_windows_refuses_ranks_before_it_reads_the_data(folder, as_windows):
    job = write_job(folder, data={"path": "absent.npz"})
    for command in (["run"], ["cv"], ["sweep", "--grid", "seed=1,2"], ["compare", "graph", "static"]):
        assert "run it in WSL" in trainer(
            *command, job, "--set", on(2), exit_code=2, skips_without_ranks=False
        )
    assert not Path("runs").exists()


@pytest.fixture
def hold(monkeypatch):
    """Opens a file as another program would. Away from Windows, its rule for open files is imitated."""
    files = []

    def refusing(method):
        def checked(*paths, **options):
            if any(not file.closed and Path(file.name) == paths[-1].resolve() for file in files):
                raise PermissionError(13, "Access is denied")
            return method(*paths, **options)

        return checked

    if not system.WINDOWS:
        monkeypatch.setattr(system, "WINDOWS", True)
        monkeypatch.setattr(Path, "replace", refusing(Path.replace))
        monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))
    monkeypatch.setattr(system, "IN_USE_SECONDS", 0.05)
    yield lambda path: files.append(Path(path).resolve().open("rb")) or files[-1]
    for file in files:
        file.close()


def test_a_file_that_is_open_elsewhere_is_kept_or_waited_for(folder, hold, monkeypatch):
    trained = run(write_job(folder))
    Path("out.csv").write_bytes(b"prediction\n1\n")
    spreadsheet, predict = hold("out.csv"), ["predict", trained, "data.npz", "--out", "out.csv"]
    assert "out.csv: another program has it open" in trainer(*predict, exit_code=1)
    assert spreadsheet.read() == b"prediction\n1\n" and not list(folder.glob(".*"))
    monkeypatch.setattr(system, "IN_USE_SECONDS", PATIENCE_SECONDS)
    threading.Timer(0.3, spreadsheet.close).start()
    assert "Wrote" in trainer(*predict)


def test_an_old_checkpoint_that_is_open_elsewhere_stops_no_run(folder, hold):
    trained = run(write_job(folder, checkpoint={"keep": 1}))
    with hold(checkpoints_of(trained)[6]):
        trainer("resume", trained, *sets("train.steps=8"))
    assert list(checkpoints_of(trained)) == [6, 8]
    trainer("resume", trained, *sets("train.steps=9"))
    assert list(checkpoints_of(trained)) == [9]


def test_stale_weights_that_are_open_elsewhere_stop_a_resume_by_name(folder, hold):
    trained = run(write_job(folder))
    shutil.rmtree(trained / "checkpoints")
    with hold(trained / "model.safetensors"):
        output = trainer("resume", trained, *sets("train.steps=8"), exit_code=1)
    assert "model.safetensors: another program has it open" in output


@only_windows
def test_a_file_that_cannot_be_locked_is_not_held():
    with Path(os.devnull).open("rb") as file:
        assert system.is_held(file) is False


def test_resume_names_the_key_of_each_file_that_has_moved(folder):
    job = write_job(folder)
    shutil.copy("data.npz", "other.npz")
    trainer("run", job, "--out", "run", *sets("data.validation={path: other.npz}"))
    Path("data.npz").rename("a.npz"), Path("other.npz").rename("b.npz")
    resume = ["resume", "run", *sets("train.steps=8")]
    assert "`--set data.path=PATH --set data.validation.path=PATH`" in trainer(*resume, exit_code=2)
    assert "from step 6" in trainer(*resume, *sets("data.path=a.npz", "data.validation.path=b.npz"))


def test_a_sweep_trains_on_while_its_results_are_open_elsewhere(folder, hold):
    sweep = ["sweep", small_job(folder), "--out", "out", "--optimizers"]
    trainer(*sweep, "sgd")
    with hold("out/results.csv"):
        output = trainer(*sweep, "sgd,adam", exit_code=1)
    assert "close it before the sweep ends" in output and summary_of(Path("out/adam"))["status"] == "done"
    assert "2 done before" in trainer(*sweep, "sgd,adam")
    assert len(records(Path("out/results.csv").read_text(encoding="utf-8"))) == 2


def test_a_folder_too_deep_for_its_checkpoints_is_refused_before_training(folder, monkeypatch):
    monkeypatch.setattr(system, "longest_path", lambda: len(str(folder)) + 40)
    assert "choose a shorter --out" in refusal(write_job(folder))
    assert "choose a shorter --out" in trainer("run", "job.yaml", exit_code=2)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('a<b>:"c"/d\\e|f?*', "a-b-c-d-e-f"),
        ("rate=1. ", "rate=1"),
        ("NUL", "NUL_"),
        ("con.v2", "con_.v2"),
        ("com1", "com1_"),
        ("console", "console"),
    ],
)
def test_a_folders_name_is_one_that_windows_allows(text, name):
    assert folder_name(text) == name


def test_pictures_are_in_the_same_order_on_every_system(folder):
    names = ["B/Z.png", "B/a.png", "a b/1.png", "a_/1.png"]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2)).save(folder / name)
    assert find_pictures(folder, []) == [folder / name for name in names]


def test_times_with_a_named_zone_are_read_as_their_local_text(folder):
    seconds = 1711843200 + 1800 * np.arange(12)  # Summer time begins at the third.
    times = pa.array(seconds, pa.timestamp("s", "Europe/Warsaw"))
    pyarrow.parquet.write_table(pa.table({"at": times, "y": np.arange(12.0)}), "times.parquet")
    job = write_config(folder, {"type": "table", "path": "times.parquet", "target": "y"}, loss="mse")
    kept = records(printed("predict", run(job, "train.steps=1"), "times.parquet", "--keep", "at")[0])
    assert [row["at"][11:16] + row["at"][-5:] for row in kept[1:3]] == ["01:30+0100", "03:00+0200"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.yaml", r'data: {type: arrays, path: "C:\Users\me\data.npz"}'),
        ("job.yaml", r'data: {type: arrays, path: "C:\new\table.npz"}'),
        ("job.toml", r'data = {type = "arrays", path = "C:\Users\me\data.npz"}'),
        ("job.toml", r'data = {type = "arrays", path = "C:\my\data.npz"}'),
    ],
)
def test_backslashes_in_double_quotes_are_explained(name, text):
    Path(name).write_text(text, encoding="utf-8")
    assert "write a path with `/`" in trainer("check", name, exit_code=2)


@pytest.mark.parametrize("model", ["C:/models/bert", "/models/bert"])
def test_a_models_folder_on_either_system_keeps_its_name(folder, model):
    job = write_job(folder, network={"type": "pretrained", "model": model})
    assert load_config(job, allow_idle=True).network.model == model


@pytest.mark.parametrize(
    ("text", "word"),
    [("runs/a=1", "runs/a=1"), ("my run", '"my run"'), ("k=['a', 'b']", "\"k=['a', 'b']\"")],
)
def test_a_word_is_quoted_alike_for_every_shell(text, word):
    assert system.shell_word(text) == word and shlex.split(word) == [text]


def test_what_double_quotes_would_expand_gets_single_ones(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", False)
    assert shlex.split(system.shell_word("it's $5")) == ["it's $5"]
    monkeypatch.setattr(system, "WINDOWS", True)
    assert system.shell_word("it's $5") == "'it''s $5'"


def test_windows_expands_wildcards_and_home_in_paths(folder, as_windows, monkeypatch):
    job = write_job(folder)
    run(job, out="run [a] 1"), run(job, out="run [a] 2")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(folder))
    assert "a report of 2 runs" in trainer("report", "~/run [a] *")


def test_on_windows_a_name_that_starts_with_a_tilde_is_no_users_home(folder, as_windows, monkeypatch):
    monkeypatch.setattr(os.path, "expanduser", ntpath.expanduser)
    monkeypatch.setenv("USERPROFILE", "C:/Users/ann"), monkeypatch.setenv("USERNAME", "ann")
    assert system.expanded(Path("~out.csv")) == Path("~out.csv")
    assert load_config(write_job(folder), ["data.path=~new.npz"]).data.path == folder / "~new.npz"


@only_windows
def test_windows_expands_nothing_in_other_arguments(folder):
    command = [*TRAINER, "check", write_job(folder), "--json", "--set", "name=a%PATH%"]
    assert json.loads(subprocess.check_output(command))["name"] == "a%PATH%"


def test_a_date_pattern_drops_leading_zeros():
    assert datetime.date(2025, 3, 7).strftime(system.date_format("%-d %%-d")) == "7 %-d"
