import json
import re

import pytest

from tests.cli.compare.faults import FrozenInput, ScaledProduct, plant
from tests.jobs import column, linear, run, trainer, write_job


def report(*arguments, exit_code=0):
    return json.loads(trainer("compare", *arguments, "--json", exit_code=exit_code))


def test_agreement_shows_curves_speeds_differences_and_the_verdict(tmp_path):
    output = trainer("compare", "eager", "static", write_job(tmp_path), "--steps", 4)
    assert re.search(r"^loss .* eager .* static$", output, re.MULTILINE)
    assert len(re.findall(r"^(eager|static) .* steps/s", output, re.MULTILINE)) == 2
    assert "Largest differences" in output and "✓ rounding" in output
    assert "✓ Agree." in output and "over 4 steps of the job's 6" in output


def test_a_difference_names_the_step_the_tensor_the_layer_and_the_wrong_side(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=[linear(5), linear(1, name="top")])
    plant(monkeypatch, ScaledProduct, "top", (5, 1))
    output = trainer("compare", "eager", "static", job, exit_code=1)
    assert "First at step 1: top.weight gradient, in layer top." in output
    assert "5 of 5 differ" in output and "static is wrong" in output
    first = report("eager", "static", job, exit_code=1)["first_difference"]
    assert (first["step"], first["tensor"], first["wrong"]) == (1, "top.weight gradient", ["static"])


def test_each_sides_curve_is_that_of_its_own_run(tmp_path):
    job = write_job(tmp_path, layers=[linear(5), "dropout", linear(1)])
    found = report("eager", "static", job)
    assert found["agree"] and "first_difference" not in found
    for side in found["sides"]:
        logged = column(run(job, f"mode={side['side']}", out=side["side"]), "loss")
        assert side["curves"]["loss"] == pytest.approx(logged, rel=1e-7)


@pytest.mark.parametrize(
    ("side", "words"),
    [
        ("optimizer.lr=0.5", "First at step 1: lr."),
        ("seed=3", "do not start from the same state"),
        ("network.layers.0.out=2", "shape [3, 2]"),
        ("network.layers.0.bias=false", "no such tensor"),
    ],
)
def test_a_side_may_be_any_override(tmp_path, side, words):
    assert words in trainer("compare", "graph", side, write_job(tmp_path), exit_code=1)


def test_set_changes_both_sides_and_a_side_has_the_last_word(tmp_path):
    found = report("eager", "optimizer.lr=0.2", write_job(tmp_path), "--set", "optimizer.lr=0.1", exit_code=1)
    assert found["first_difference"]["values"] == [0.1, 0.2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["eager", "statc"], "did you mean `static`"),
        (["eager", "job.yaml"], "`job.yaml` is no side"),
        (["eager", "thread=2"], "did you mean `threads`"),
        (["eager", "static", "missing.yaml"], "missing.yaml"),
        (["eager", "static", "--steps", 0], "--steps"),
    ],
)
def test_bad_usage_is_refused(arguments, words):
    assert words in trainer("compare", *arguments, exit_code=2)


def test_a_job_too_large_to_hold_twice_is_refused_with_the_estimate(tmp_path):
    job = write_job(tmp_path, layers=[linear(10**6), linear(10**6), linear(1)])
    assert "of memory" in trainer("compare", "eager", "static", job, exit_code=2)


def test_without_a_job_the_28_examples_are_checked():
    output = trainer("compare", "eager", "static", "--steps", 5)
    assert len(re.findall(r"^linear \w+ +✓", output, re.MULTILINE)) == 25
    assert all(re.search(rf"^{name} +✓", output, re.MULTILINE) for name in ("gan", "embedding", "branch"))
    assert output.endswith("To check a job of your own: trainer compare eager static config.yaml\n")


@pytest.mark.slow
def test_the_examples_catch_a_frozen_rate(monkeypatch):
    plant(monkeypatch, FrozenInput, "rate", 0.001)
    found = report("eager", "static", "--steps", 5, exit_code=1)
    assert (found["first_difference"]["example"], found["first_difference"]["tensor"]) == ("gan", "lr")
    assert sum(example["agree"] for example in found["examples"]) == 9  # The optimizers run at that rate.


@pytest.mark.slow
def test_the_examples_raise_no_alarm_over_200_steps():
    assert report("eager", "static", "--steps", 200)["agree"]
