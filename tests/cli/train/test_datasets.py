import pytest

from lockgrad_cli.config import ConfigError, NetworkConfig, load_config
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.train.datasets import load_data
from tests.jobs import run, trainer
from tests.trained_runs import printed, records, write_shop_job


@pytest.mark.parametrize("validation", ["null", "{path: train.csv}"])
def test_a_split_with_no_share_is_refused_unless_it_cross_validates(tmp_path, validation, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(
        write_shop_job(tmp_path, "kind"), ["data.split=random", f"data.validation={validation}"]
    )
    with pytest.raises(ConfigError, match=r"set `data\.validation` to a share"):
        load_data(config)
    assert len(load_data(config, test_fold=HeldOutFold(0, 3)).test) == 20


def test_a_network_that_draws_folds_takes_a_split_and_stops_early_with_no_share(tmp_path, monkeypatch):
    monkeypatch.setattr(NetworkConfig, "folds", 4)
    overrides = ["data.split=random", "train.early_stopping={patience: 2}"]
    assert load_data(load_config(write_shop_job(tmp_path, "kind"), overrides)).encoding.folds == 4


def test_a_run_with_folds_resumes_lists_its_rows_and_passes_its_folds_on(tmp_path, monkeypatch):
    monkeypatch.setattr(NetworkConfig, "folds", 4)
    job = write_shop_job(tmp_path, "kind", train={"steps": 2})
    folder = run(job)
    trainer("resume", folder, "--set", "train.steps=3")
    assert len(records(printed("predict", folder, "--held-out")[0])) == 60

    tuning = ["seed=5", f"network.init_from={folder}"]
    first, tuned = (load_data(load_config(job, overrides)) for overrides in ([], tuning))
    assert (tuned.training.fields["fold"] == first.training.fields["fold"]).all()
    assert tuned.notes == first.notes
    with pytest.raises(ConfigError, match="rows that they trained on"):
        load_data(load_config(job, [*tuning, "data.split=random"]))
    assert (
        "trained on all these rows" in load_data(load_config(job, [*tuning, "data.validation=0.2"])).notes[-1]
    )
