import numpy as np
import pytest
import torch

from rllib_rec.algorithms.returns import lambda_returns, n_step_transitions
from tests.algorithms.support import RANDOM, learning, looping, make_constant


def column(*values):
    return np.array(values)[:, None]


# One user: an episode of two steps that terminates, one of three that is cut off, and the start of another.
ROLLOUT = {
    "reward": column(1.0, 2, 4, 8, 16, 32),
    "terminated": column(0, 1, 0, 0, 0, 0) > 0,
    "ended": column(0, 1, 0, 0, 1, 0) > 0,
    "live": column(*[True] * 6),
    "next_observation": column(*range(6)),
}


def test_n_step_returns_stop_at_the_end_of_an_episode_and_of_the_rollout():
    found = n_step_transitions(ROLLOUT, ["next_observation"], 2, 0.5)
    assert found["reward"].tolist() == [2, 2, 8, 16, 16, 32]
    assert found["discount"].tolist() == [0, 0, 0.25, 0.25, 0.5, 0.5]
    assert found["next_observation"].tolist() == [1, 1, 3, 4, 4, 5]


def test_steps_without_a_user_are_left_out():
    assert n_step_transitions(ROLLOUT | {"live": column(1, 1, 0, 0, 0, 1) > 0}, [], 1, 1)["reward"].tolist() == [
        1,
        2,
        32,
    ]


@pytest.mark.parametrize(
    ("trace", "expected"),
    [(0, [6, 2, 9, 13, 21, 37]), (1, [2, 2, 13.25, 18.5, 21, 37]), (0.5, [4, 2, 10.4375, 15.75, 21, 37])],
)
def test_lambda_returns_equal_hand_worked_values(trace, expected):
    assert lambda_returns(ROLLOUT, np.full((6, 1), 10.0), 0.5, trace)[:, 0].tolist() == expected


def test_ppos_objective_is_clipped_on_the_side_that_the_advantage_favours():
    loop = looping({"algorithm": "ppo", "ppo.spread": 1})
    method, (rollout, _) = loop.trainer.method, loop.sampler.sample(1, 0)
    batch = {name: rollout[name][0, :4] for name in ("observation", "hindsight", "action", "log_prob")}
    density = -0.5 * (batch["action"] ** 2 + np.log(2 * np.pi)).sum(1)
    np.testing.assert_allclose(batch["log_prob"], density, rtol=1e-5)
    make_constant(method.critic, 1)
    batch["log_prob"] = batch["log_prob"] - np.log([2, 2, 0.5, 0.5])
    losses = method.losses(batch | {"advantage": np.array([1, -1, 1, -1]), "return": np.full(4, 3)})
    assert losses["actor_loss"].item() == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4, rel=1e-3)
    assert losses["critic_loss"].item() == 4


def test_dqn_values_the_online_networks_choice_by_the_target():
    method, batch = learning({"algorithm": "dqn"})
    online, target = method.agent.actor, method.target.actor
    with torch.no_grad():
        online.advantage[0].weight.fill_(1)
        target.advantage[0].weight.fill_(-1)
        state, options = torch.tensor(batch["next_observation"]), torch.tensor(batch["next_options"]).float()
        chosen, values = online(state, options).argmax(1), target(state, options)
        assert (chosen != values.argmax(1)).float().mean() > 0.5
        expected = batch["reward"] + batch["discount"] * values[range(len(chosen)), chosen].numpy()
        taken = online(torch.tensor(batch["observation"]), torch.tensor(batch["option"]).float()[:, None])[:, 0]
    np.testing.assert_allclose(method.learn(batch, 0, RANDOM)[0], taken.numpy() - expected, atol=1e-4)
