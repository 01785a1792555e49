import numpy as np
import pytest

from rllib_rec.algorithms.noise import OrnsteinUhlenbeck
from rllib_rec.algorithms.replay import Replay
from rllib_rec.config.algorithms import Replay as ReplaySettings


@pytest.mark.parametrize(("sigma", "theta"), [(0.4, 0.15), (0.2, 1), (1.5, 0.5)])
def test_noise_has_the_closed_form_variance_and_autocorrelation(sigma, theta):
    noise, random = OrnsteinUhlenbeck(50, 4, sigma, theta), np.random.default_rng(0)
    path = np.stack([noise.step(random).copy() for _ in range(3000)])[100:]
    variance = sigma**2 / (1 - (1 - theta) ** 2)
    assert path.var() == pytest.approx(variance, rel=0.02)
    for lag in (1, 5):
        assert (path[lag:] * path[:-lag]).mean() / variance == pytest.approx((1 - theta) ** lag, abs=0.02)
    between_users = np.corrcoef(path.transpose(1, 0, 2).reshape(50, -1))
    assert np.abs(between_users - np.eye(50)).max() < 0.1


def test_a_reset_touches_only_that_user():
    noise = OrnsteinUhlenbeck(3, 2, 1, 0.15)
    noise.step(np.random.default_rng(0))
    noise.reset(np.array([1]))
    assert noise.x.any(axis=1).tolist() == [True, False, True]


def filled(rewards, **settings):
    replay = Replay(ReplaySettings(**settings))
    for chunk in rewards:
        replay.add({"reward": np.array(chunk)})
    return replay


@pytest.mark.parametrize("chunks", [[[0, 1, 2], [3, 4, 5]], [range(6)]])
def test_the_oldest_transitions_are_dropped(chunks):
    _, batch = filled(chunks, capacity=4).sample(200, np.random.default_rng(0))
    assert set(batch["reward"]) == {2, 3, 4, 5}


def test_priorities_set_the_odds_and_weights_undo_them():
    replay = filled([range(4)], capacity=8, alpha=0.5, beta=1)
    replay.prioritize(np.arange(4), np.array([1, -4, 9, 16]))
    _, batch = replay.sample(10_000, np.random.default_rng(0))
    assert np.bincount(batch["reward"]) / 10_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.002)
    assert np.bincount(batch["reward"], batch["weight"]) / 10_000 == pytest.approx([0.1] * 4, abs=0.002)


@pytest.mark.parametrize(("added", "beta"), [(2, 0.6), (6, 0.8), (10, 1), (20, 1)])
def test_beta_rises_linearly_to_one_and_the_largest_weight_is_one(added, beta):
    replay = filled([[0, 1]] * (added // 2), capacity=2, alpha=1, beta=0.5, beta_steps=10)
    replay.prioritize(np.arange(2), np.array([100, 400]))
    _, batch = replay.sample(100, np.random.default_rng(0))
    np.testing.assert_allclose(batch["weight"], np.where(batch["reward"], 4.0**-beta, 1), rtol=1e-4)
