import pytest

from lockgrad.expression import Expression
from lockgrad.optim.schedulers import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from tests.rates import rates_of


def test_every_restart_has_the_full_rate():
    rates = rates_of(CosineAnnealingWarmRestarts(T_0=1, T_mult=3), 10_000)
    assert [n for n, rate in enumerate(rates) if rate == 1] == [0, 1, 4, 13, 40, 121, 364, 1093, 3280, 9841]


def test_huge_periods_do_not_overflow():
    assert rates_of(CosineAnnealingWarmRestarts(T_0=2, T_mult=2**63 - 1), 4) == pytest.approx([1, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"phase_pct": 0.6}, [0.1, 0.55, 1, 0.5, 0, 0, 0]),
        ({"phase_pct": 0.2}, [1, 0.75, 0.5, 0.25, 0, 0, 0]),
        ({"phase_pct": 0.0}, [0.8, 0.6, 0.4, 0.2, 0, 0, 0]),
        ({"phase_pct": 1.0}, [0.1, 0.325, 0.55, 0.775, 1, 0, 0]),
        ({"phase_pct": 0.4, "three_phase": True}, [0.1, 1, 0.1, 0.05, 0, 0, 0]),
        ({"phase_pct": 0.2, "three_phase": True}, [1, 0.075, 0.05, 0.025, 0, 0, 0]),
    ],
)
def test_one_cycle_at_its_edges_and_past_its_end(arguments, expected):
    shape = {"total_steps": 5, "divide_factor": 10, "end_learning_rate": 0, "anneal_strategy": "linear"}
    assert rates_of(OneCycleLR(max_learning_rate=1, **shape, **arguments), 7) == pytest.approx(expected)


@pytest.mark.parametrize(("mode", "peaks"), [("cycle", [1, 1 / 2, 1 / 3]), ("iterations", [1, 1 / 3, 1 / 5])])
def test_a_scale_function_sets_the_peaks(mode, peaks):
    scale = {"scale_fn": Expression("1 / max(x, 1)"), "scale_mode": mode}
    scheduler = CyclicLR(base_learning_rate=0, max_learning_rate=1, step_size_up=1, **scale)
    assert rates_of(scheduler, 6)[1::2] == pytest.approx(peaks)
