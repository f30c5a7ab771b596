"""What all pretrained families share, tried on a tiny BERT."""

import dataclasses
import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from lockgrad.zoo.family import Settings, family_of
from lockgrad_cli import memory
from lockgrad_cli.config import load_config
from lockgrad_cli.model import hub
from lockgrad_cli.train.datasets import DatasetCache
from tests.jobs import refusal, run, sets, trainer
from tests.trained_runs import printed, records, write_config, write_table

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "fair", "tea", "soup"]
SETTINGS = {
    "model_type": "bert",
    "vocab_size": len(WORDS),
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 16,
    "type_vocab_size": 2,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "layer_norm_eps": 1e-12,
    "id2label": {"0": "GOOD", "1": "BAD", "2": "FAIR"},
}
LORA, STILL = "network.lora={rank: 2}", "optimizer={type: sgd, lr: 1.0e-30}"
WEIGHTS = "model.safetensors"


@pytest.fixture
def job(tmp_path):
    """A job on the folder `bert`, whose weights have the same values in every float format."""
    (folder := tmp_path / "bert").mkdir()
    (folder / "config.json").write_text(json.dumps(SETTINGS))
    tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    module, generator = family_of(Settings(SETTINGS))(Settings(SETTINGS), 3), np.random.default_rng(0)
    tensors = {}
    for name, tensor in module.named_tensors().items():
        shape = tensor.shape[::-1] if name in module.transposed() else tensor.shape
        tensors[module.stored_name(name)] = generator.integers(-32, 32, shape).astype(np.float32) / 32
    save_file(tensors, folder / WEIGHTS)

    labels = ["good", "bad", "fair"] * 4
    texts = [f"{label} {' '.join(generator.choice(['tea', 'soup'], 3))}" for label in labels]
    columns = {"text": texts, "label": labels, "price": 500 + 9.5 * np.arange(12)}
    write_table(tmp_path / "train.csv", columns | {"liked": ["yes", "no", "no"] * 4})
    data = {"type": "table", "path": "train.csv", "target": "label", "text": ["text"], "features": ["text"]}
    network = {"type": "pretrained", "model": "bert"}
    return write_config(tmp_path, data | {"batch_size": 6}, network, train={"steps": 4})


def predictions(job, folder):
    """The numbers that `predict` gives for the training rows, by column."""
    rows = records(printed("predict", folder, job.parent / "train.csv")[0])
    names = [name for name in rows[0] if name.startswith("probability")] or list(rows[0])[-1:]
    return np.array([[float(row[name]) for name in names] for row in rows])


def exported(job, folder, out="out"):
    trainer("export", folder, "--hf", job.parent / out)
    return load_file(job.parent / out / WEIGHTS), json.loads((job.parent / out / "config.json").read_text())


def test_a_head_with_the_datas_labels_is_kept_in_their_order(job):
    before = load_file(job.parent / "bert" / WEIGHTS)
    after, config = exported(job, run(job, STILL))
    assert config["id2label"] == {"0": "bad", "1": "fair", "2": "good"}
    assert after.keys() == before.keys()
    for name, values in before.items():
        expected = values[[1, 2, 0]] if name.startswith("classifier") else values
        np.testing.assert_allclose(after[name], expected, atol=1e-20, err_msg=name)


def test_a_head_with_other_labels_starts_fresh(job):
    labels = {"id2label": {"0": "a", "1": "b", "2": "c"}}
    (job.parent / "bert/config.json").write_text(json.dumps(SETTINGS | labels))
    assert "a new one is trained" in trainer("check", job)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_of_narrow_floats_without_the_prefix_give_the_same_model(job, dtype):
    expected, path = predictions(job, run(job)), job.parent / "bert" / WEIGHTS
    tensors = {name.removeprefix("bert."): each.astype(dtype) for name, each in load_file(path).items()}
    path.unlink()
    shards = {name: f"{place % 2}.safetensors" for place, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in shards if shards[name] == shard}, path.with_name(shard))
    path.with_name(f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_array_equal(predictions(job, run(job, out="sharded")), expected)


@pytest.mark.parametrize("setting", [LORA, "network.freeze=[embeddings]"])
def test_frozen_weights_are_saved_once_and_a_moved_run_resumes_without_its_model(job, setting):
    whole, half = run(job, setting), run(job, setting, "train.steps=2", out="half")
    shutil.rmtree(job.parent / "bert")
    moved = half.rename(job.parent / "moved")
    trainer("resume", moved, *sets("train.steps=4"))
    np.testing.assert_array_equal(predictions(job, moved), predictions(job, whole))
    frozen = load_file(moved / "frozen.safetensors")
    saved = [name for path in [moved / WEIGHTS, *moved.glob("checkpoints/*")] for name in load_file(path)]
    assert "embeddings.words.weight" in frozen
    assert not [name for name in saved if any(each in name for each in frozen)]


def test_merged_adapters_give_what_training_validated(job):
    folder = run(job, LORA, f"data.validation={{path: {job.parent}/train.csv}}")
    right = predictions(job, folder)[range(12), [2, 0, 1] * 4]
    loss = json.loads((folder / "summary.json").read_text())["best"]["val_loss"]
    assert -np.log(right).mean() == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [[LORA], ["data.target=price", "loss=mse"], ["data.target=liked", "loss=binary_cross_entropy"]],
)
def test_an_export_is_the_same_model_to_start_from(job, settings):
    folder = run(job, *settings)
    exported(job, folder)
    again = run(job, *settings, STILL, f"network.model={job.parent / 'out'}", out="again")
    np.testing.assert_allclose(predictions(job, again), predictions(job, folder), rtol=1e-4)


def test_an_exported_regression_is_in_its_own_units(job):
    tensors, config = exported(job, run(job, "data.target=price", "loss=mse"))
    assert (config["problem_type"], config["id2label"]) == ("regression", {"0": "price"})
    assert 500 < tensors["classifier.bias"].item() < 605


def test_an_export_replaces_only_an_earlier_one(job):
    folder, before = run(job), (job.parent / "bert" / WEIGHTS).read_bytes()
    assert "add --force" in trainer("export", folder, "--hf", job.parent / "bert", exit_code=2)
    assert (job.parent / "bert" / WEIGHTS).read_bytes() == before
    assert exported(job, folder)[1] == exported(job, folder)[1]


def test_an_export_spares_the_earlier_one_that_the_run_began_from(job):
    exported(job, run(job))
    start = job.parent / "out"
    before, folder = (start / WEIGHTS).read_bytes(), run(job, f"network.model={start}", out="again")
    assert "this run began from" in trainer("export", folder, "--hf", start, exit_code=2)
    assert (start / WEIGHTS).read_bytes() == before
    trainer("export", folder, "--hf", start, "--force")
    assert (start / WEIGHTS).read_bytes() != before


def test_an_export_cuts_texts_as_the_run_did(job):
    (job.parent / "bert/tokenizer_config.json").write_text('{"truncation_side": "left"}')
    exported(job, run(job, "data.max_tokens=4"))
    settings = json.loads((job.parent / "out/tokenizer_config.json").read_text())
    assert settings == {"truncation_side": "right", "model_max_length": 4}


def test_init_from_takes_frozen_weights_and_adapters(job):
    first = run(job, LORA)
    start = f"network.init_from={first}"
    second = run(job, LORA, STILL, start, out="second")
    np.testing.assert_allclose(predictions(job, second), predictions(job, first), rtol=1e-6)
    assert "has LoRA adapters that the network lacks" in refusal(job, start)
    assert "the earlier run began from" in refusal(job, start, "network.model=owner/other")


def test_init_from_refuses_to_rescale_the_adapters(job):
    first = run(job, LORA)
    for start in (first, first / WEIGHTS, next(first.glob("checkpoints/*"))):
        for lora in ("{rank: 2, alpha: 8}", "{rank: 4, alpha: 4}"):
            problem = refusal(job, f"network.lora={lora}", f"network.init_from={start}")
            assert "have `rank: 2` and `alpha: 4`" in " ".join(problem.split())
    start = f"network.init_from={first}"
    trainer("check", job, *sets(start, "network.lora={rank: 2, alpha: 4}"))
    trainer("check", job, *sets(start, "network.lora={rank: 4}", "network.reinitialize=['*lora_*']"))


def test_init_from_refuses_another_revision(job, monkeypatch):
    files = dataclasses.replace(hub.model_files((job.parent / "bert").as_posix()), revision="abc")
    monkeypatch.setattr(hub, "model_files", lambda model, revision: files)
    start = f"network.init_from={run(job, 'network.revision=main')}"
    for same in ("null", "main", "abc"):
        trainer("check", job, *sets(start, f"network.revision={same}"))
    assert "began from the commit abc" in " ".join(refusal(job, start, "network.revision=v2").split())


def test_a_bare_config_gets_a_batch_size_and_a_rate_for_fine_tuning(job):
    def chosen(*settings, path=job):
        config = load_config(path, settings)
        return config.data.batch_size, config.optimizer.learning_rate

    bare = "data.batch_size=null", "optimizer=null"
    assert chosen(*bare) == chosen(*bare, "optimizer=adamw") == (16, 5e-5)
    assert chosen(path=run(job, *bare) / "config.yaml") == (16, 5e-5)
    assert chosen(*bare, "data={type: text, path: a.txt}", LORA) == (4, 1e-3)
    assert chosen("data.batch_size=128", "optimizer={type: adam, lr: 0.001}") == (128, 1e-3)


def test_trials_of_different_models_share_no_dataset(job):
    other = shutil.copytree(job.parent / "bert", job.parent / "other")
    cache = DatasetCache()
    cache.of(load_config(job))
    assert cache.of(load_config(job, [f"network.model={other}"])).encoding.pretrained.name == other.as_posix()


def test_data_that_the_model_cannot_read_is_refused(job):
    np.savez(job.parent / "rows.npz", x=np.ones((4, 3), np.float32), y=[0, 1, 0, 1])
    data = f"data={{type: arrays, path: {job.parent}/rows.npz, target: y}}"
    assert "takes `table` data, and this is `arrays`" in refusal(job, data)


def test_damaged_weights_are_refused(job):
    path = job.parent / "bert" / WEIGHTS
    save_file({name: each for name, each in load_file(path).items() if "query" not in name}, path)
    assert "lack `bert.encoder.layer.0.attention.self.query.weight`" in refusal(job)
    path.write_bytes(path.read_bytes()[:-9])
    assert "damaged" in refusal(job)


def test_another_architecture_is_refused_by_name(job):
    (job.parent / "bert/config.json").write_text('{"model_type": "t5"}')
    assert "its architecture is `t5`" in refusal(job)


def test_too_little_memory_is_refused_before_the_weights_are_fetched(job, monkeypatch):
    (job.parent / "bert" / WEIGHTS).unlink()
    monkeypatch.setattr(memory, "memory_limit", lambda processes: memory.Limit(10**8 + 5000, "it has less"))
    assert "`network.lora`" in refusal(job)


def test_init_says_how_long_the_run_takes(job):
    data, model = job.parent / "train.csv", job.parent / "bert"
    options = ["--target=label", f"--pretrained={model}", f"--out={job.parent / 'new.yaml'}"]
    assert "should take under a minute" in trainer(
        "init", f"--data={data}", *options, *sets("data.text=[text]")
    )


def test_a_config_from_init_moves_with_its_model_and_its_data(job, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(job.parent)
    options = ["--data=train.csv", "--target=label", "--pretrained=bert", "--out=new.yaml"]
    trainer("init", *options, *sets("data.text=[text]"))
    moved = shutil.copytree(job.parent, tmp_path_factory.mktemp("other") / "moved")
    assert load_config(moved / "new.yaml").network.model == (moved / "bert").as_posix()


@pytest.mark.slow
def test_the_modes_agree(job):
    trainer("compare", "eager", "static", job, *sets(LORA))


@pytest.mark.slow
def test_two_devices_train_as_one(job):
    two = run(job, LORA, "parallel={strategy: data, devices: 2}", out="two")
    np.testing.assert_allclose(predictions(job, two), predictions(job, run(job, LORA)), rtol=1e-3)
