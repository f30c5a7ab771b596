import numpy as np
import pytest

from lockgrad.runtime import Indexed
from lockgrad.step import Step
from tests.cli.compare.faults import compared
from tests.jobs import linear, regression_rows, write_job


@pytest.mark.parametrize("sides", [("eager", "static"), ("static", "eager")])
def test_a_rate_that_stands_still_within_a_call_is_caught_where_it_first_matters(
    tmp_path, monkeypatch, sides
):
    many = Step.many

    def with_first_rate(step, inputs):
        if step.settings.mode == "static":
            inputs = inputs | {"rate": Indexed(inputs["rate"], np.zeros(len(inputs["rate"]), int))}
        return many(step, inputs)

    monkeypatch.setattr(Step, "many", with_first_rate)
    scheduler = {"type": "step_decay", "step_size": 6}
    job = write_job(tmp_path, regression_rows(24), layers=[linear(1, name="fc")], scheduler=scheduler)
    difference = compared(job, "train.steps=20", sides=sides).difference
    assert (difference.kind, difference.step, difference.wrong) == ("grouping", 7, (sides.index("static"),))
    assert (difference.tensor, difference.layer) == ("fc.weight", "fc")


def test_a_scheduler_that_watches_the_loss_gives_the_same_rates_either_way(tmp_path):
    job = write_job(tmp_path, scheduler={"type": "reduce_on_plateau", "patience": 1}, train={"steps": 30})
    comparison = compared(job)
    assert comparison.agree and len(set(comparison.runs[1].chunk.rates)) > 2
