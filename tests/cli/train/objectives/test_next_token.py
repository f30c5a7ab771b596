import json
from pathlib import Path

import numpy as np
import pytest

from lockgrad.nn.functional import cross_entropy
from lockgrad_cli.train.objectives.next_token import cross_entropy_in_blocks
from tests.jobs import run, weights_of
from tests.modes import assert_close, assert_modes_agree, normal, schedule_of, with_gradients
from tests.modes import run as run_step

LLAMA = Path(__file__).parents[3] / "reference/transformers/language/llama"


def in_blocks(features, vectors, labels):
    return cross_entropy_in_blocks(features, vectors.detach(), labels)


def example(rows, length, classes):
    labels = np.random.default_rng(0).integers(classes, size=(rows, length))
    return normal(rows, length, 4), normal(classes, 4, seed=1), labels


def test_blocks_give_the_losses_and_gradients_of_whole_logits():
    def whole(features, vectors, labels):
        return cross_entropy(features @ vectors.detach().T, labels, reduction="none")

    given = example(3, 100, 11)
    found = assert_modes_agree(with_gradients(in_blocks), *given)
    assert_close(found, run_step(with_gradients(whole), *given, mode="eager"))


def test_a_step_holds_the_logits_of_a_block_alone():
    schedule = schedule_of(with_gradients(in_blocks), *example(4, 512, 4096))
    assert schedule.arena_size < 4 * 512 * 4096 * 4 / 4


@pytest.mark.parametrize("settings", [[], ["data.batch_size=2", "train.accumulate=2"]])
def test_lora_on_conversations_trains_as_with_whole_logits(tmp_path, settings):
    turns = ([{"role": "user", "content": "a"}, {"role": "assistant", "content": "bc" * n}] for n in range(8))
    (tmp_path / "chat.jsonl").write_text("\n".join(json.dumps({"messages": each}) for each in turns))
    job = {
        "data": {"type": "messages", "path": "chat.jsonl", "buckets": 1},
        "network": {"type": "pretrained", "model": str(LLAMA), "lora": {"rank": 2}},
        "loss": "cross_entropy",
        "optimizer": {"type": "sgd", "learning_rate": 0.1},
        "train": {"steps": 3},
        "mode": "graph",
    }
    (path := tmp_path / "job.yaml").write_text(json.dumps(job))
    even = f"loss={{type: cross_entropy, weight: {[1] * 36}}}"  # Weights take the path of whole logits.
    expected, found = weights_of(run(path, even, out="whole")), weights_of(run(path, *settings))
    assert all(values.any() for values in expected.values())
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6)
