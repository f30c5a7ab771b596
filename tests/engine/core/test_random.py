import numpy as np

from lockgrad.core import random
from tests.modes import as_step, assert_modes_agree, every_mode


def draw(seed=0, step=1, site=0, shape=(1000,)):
    with random.keyed(seed, step):
        return random.rand(shape, site=site).numpy()


def test_draws_are_pinned():
    """Stored runs resume with these numbers, so they can never change."""
    with random.keyed(7, 3):
        assert random.random_bits((3,), site=2).tolist() == [2802445918, 2885040301, 4201084551]
    assert random.permutation(6, seed=7, epoch=3).tolist() == [5, 3, 2, 0, 1, 4]
    assert (random.WeightDraws(7, 2).uniform(0, 2) * 2**24).tolist() == [10101252, 4187507]


def test_each_part_of_the_key_gives_unrelated_draws():
    draws = [draw(), draw(seed=1), draw(seed=2**32), draw(step=2), draw(site=1), draw(seed=1, step=0)]
    correlations = np.corrcoef(draws) - np.eye(len(draws))
    assert np.abs(correlations).max() < 0.12


def test_a_site_draws_anew_each_time_in_a_step():
    with random.keyed(0, 1):
        assert random.rand((4,)).tolist() != random.rand((4,)).tolist()


def test_normal_draws_have_the_right_moments():
    with random.keyed(0, 1):
        x = random.randn((200_000,)).numpy().astype(float)
    np.testing.assert_allclose([x.mean(), x.var(), (x**4).mean() / 3], [0, 1, 1], atol=0.02)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


def test_every_mode_draws_the_same():
    def noise(step):
        with random.keyed(5, step):
            return [random.random_bits((7, 19)), random.randn((33,))]

    assert_modes_agree(noise, np.int64(4))


@every_mode
def test_draws_without_a_key_are_not_frozen(mode):
    step = as_step(lambda: random.rand((4,)), mode=mode)
    assert step()["0"].tolist() != step()["0"].tolist()


def test_any_range_of_a_weight_can_be_drawn_alone():
    draws, edge = random.WeightDraws(0, 1), 2**32
    np.testing.assert_array_equal(draws.normal(0, 50)[20:], draws.normal(20, 50))
    np.testing.assert_array_equal(draws.uniform(edge - 5, edge + 5)[5:], draws.uniform(edge, edge + 5))
    assert draws.uniform(edge, edge + 5).tolist() != draws.uniform(0, 5).tolist()


def test_a_permutation_holds_each_row_once():
    shuffles = random.permutations(1000, 0, np.arange(3))
    np.testing.assert_array_equal(np.sort(shuffles), np.tile(np.arange(1000), (3, 1)))
    np.testing.assert_array_equal(shuffles[2], random.permutation(1000, 0, 2))
    assert (shuffles[0] == shuffles[1]).sum() < 10
