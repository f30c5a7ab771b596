from pathlib import Path

import numpy as np
import pytest

from lockgrad_cli.config import load_config
from lockgrad_cli.init.examples import examples, find_example
from tests.jobs import column, run, summary_of, trainer
from tests.trained_runs import printed, records


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", examples())
def test_each_example_runs_as_init_writes_it(name):
    trainer("init", name)
    [config] = Path().glob("config.*")
    assert config.read_text(encoding="utf-8").startswith("# ")
    assert summary_of(run(config, "train.steps=2", "mode=graph"))["status"] == "done"


def test_the_default_is_the_digits_with_their_credit():
    assert "trainer run config.yaml" in trainer("init")
    assert sorted(map(Path.as_posix, Path().rglob("*.*"))) == ["config.yaml", "data/digits.npz"]
    assert "E. Alpaydin and C. Kaynak" in Path("config.yaml").read_text(encoding="utf-8")


def test_the_toml_example_is_its_yaml_twin():
    assert load_config(find_example("linear.toml")) == load_config(find_example("linear"))


def test_nothing_is_overwritten_and_a_refusal_writes_nothing():
    Path("model.py").write_text("mine")
    assert "model.py already exists" in trainer("init", "python", exit_code=2)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    trainer("init", "gan")
    assert "config.yaml already exists" in trainer("init", exit_code=2)


def test_examples_may_share_their_data():
    trainer("init")
    assert "digits.npz" not in trainer("init", "cnn", "--out", "cnn.yaml")


def test_an_unknown_name_lists_the_examples():
    assert "characters, cnn, dcgan, digits" in trainer("init", "dijits", exit_code=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["digits", "cnn", "python"])
def test_the_digit_readers_reach_96_percent(name, tmp_path):
    trainer("run", find_example(name), "--out", "run")
    assert summary_of(tmp_path / "run")["final"]["val_accuracy"] >= 0.96


@pytest.mark.slow
@pytest.mark.parametrize(("name", "share"), [("embedding", 0.2), ("branch", 0.7), ("characters", 0.5)])
def test_the_loss_falls(name, share, tmp_path):
    trainer("run", find_example(name), "--out", "run")
    losses = column(tmp_path / "run", "loss")
    assert np.mean(losses[-16:]) < share * losses[0]


@pytest.mark.slow
def test_the_lstm_learns_more_than_pairs_of_characters_tell_and_writes_words(tmp_path):
    trainer("run", find_example("lstm"), "--out", "run", "--set", "train.epochs=3")
    # The best model that sees one character has 2.2 here.
    assert summary_of(tmp_path / "run")["final"]["val_loss"] < 1.9
    written = printed("sample", "run", "--prompt", "A wise man", "--temperature", 0.5)[0]
    assert written.startswith("A wise man") and " the " in written


def test_a_bidirectional_language_model_is_refused():
    assert "`lstm` would see the characters" in trainer(
        "check", find_example("lstm"), "--set", "network.layers.1.bidirectional=true", exit_code=2
    )


@pytest.mark.slow
def test_the_gan_makes_uniform_numbers():
    trainer("run", find_example("gan"), "--out", "run")
    samples = np.sort([float(row["x_1"]) for row in records(printed("sample", "run", "--count", 2000)[0])])
    assert np.abs(samples - np.linspace(0, 1, 2000)).mean() < 0.05
