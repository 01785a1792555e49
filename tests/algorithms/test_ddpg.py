"""Each part of the update against a value worked out apart from it."""

import copy

import numpy as np
import pytest
import torch

from rllib_rec.algorithms.returns import n_step_transitions
from rllib_rec.errors import Diverged
from tests.algorithms.support import RANDOM, learning, looping, make_constant
from tests.support import CLASSIC


def by_hand(network, inputs):
    for depth, layer in enumerate(network):
        inputs = (
            inputs.clip(min=0) if depth else inputs
        ) @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()
    return inputs


def shaken(method):
    """Online and target weights that all differ, and none of which is zero."""
    random = torch.Generator().manual_seed(0)
    for parameter in [*method.online_weights, *method.target_weights]:
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=random)
    return method


@pytest.mark.parametrize("spread", [0, 0.3])
def test_the_td_target_is_the_lower_target_critic_at_the_target_actors_noisy_action(spread):
    method, batch = learning({"critic.twin": True, "ddpg.target_noise": spread})
    state = batch["next_observation"]
    action = np.tanh(by_hand(shaken(method).target.actor.network, state))
    action += spread * np.random.default_rng(7).standard_normal(action.shape, np.float32).clip(-2.5, 2.5)
    assert (np.abs(action) > 1).any() == bool(spread)
    action = action.clip(-1, 1)
    values = np.hstack(
        [by_hand(critic, np.hstack([state, batch["hindsight"], action])) for critic in method.target_critics]
    )
    assert set(values.argmin(1)) == {0, 1}
    assert set(batch["discount"]) == {0, 0.5}
    expected = batch["reward"] + batch["discount"] * values.min(1)
    np.testing.assert_allclose(method.td_target(batch, np.random.default_rng(7)), expected, atol=1e-4)


@pytest.mark.parametrize(("changes", "discount"), [({}, 0), ({"model.encoder": "drr"}, 0.5)])
def test_the_time_limit_is_a_termination_only_for_a_state_with_a_clock(changes, discount):
    rollout, _ = looping(changes).sampler.sample(11, 0)
    assert rollout["ended"].sum(1).tolist() == [0] * 9 + [32, 0]
    found = n_step_transitions(rollout, [], 1, 0.5)["discount"].reshape(11, 32)
    assert set(found[9]) == {discount}
    np.testing.assert_array_equal(rollout["next_observation"][:9], rollout["observation"][1:10])


def test_a_truncated_step_leads_to_the_same_user_and_not_the_next_one():
    rollout, _ = looping(CLASSIC).sampler.sample(30, 0)
    users, following = rollout["observation"][:, :, 0], rollout["next_observation"][:, :, 0]
    assert (users[1:] != users[:-1]).sum() > 10
    assert not rollout["terminated"].any()
    np.testing.assert_array_equal(following, users)


def test_importance_weights_scale_each_squared_error():
    method, batch = learning({})
    make_constant(method.critics[0], 1)
    make_constant(method.target_critics[0], 4)
    weight = RANDOM.random(len(batch["reward"]), np.float32)
    expected = 1 - (batch["reward"] + 4 * batch["discount"])
    errors, losses = method.learn(batch | {"weight": weight}, 0, RANDOM)
    np.testing.assert_allclose(errors, expected)
    assert losses["critic_loss"].item() == pytest.approx(np.mean(weight * expected**2), rel=1e-5)


def test_an_update_sets_the_priorities_of_what_it_drew():
    loop = looping({"replay.alpha": 0.5, "ddpg.gamma": 0, "ddpg.lr": 1e-12})
    method, (rollout, _) = loop.trainer.method, loop.sampler.sample(2, 0)
    make_constant(method.critics[0], 5)
    method.update(rollout, range(256), RANDOM)
    expected = (5 - rollout["reward"].ravel() + 1e-3) ** 0.5
    np.testing.assert_allclose(method.replay.priority[:64], expected, rtol=1e-5)


def stepped(changes, gradient):
    """How far one plain gradient step moves a weight whose own gradient is `gradient`."""
    weight = torch.zeros(2, requires_grad=True)
    looping(changes).trainer.method.descend(torch.optim.SGD([weight], 1), weight @ torch.tensor(gradient))
    return (-weight).tolist()


def test_gradients_are_averaged_over_the_learners(monkeypatch):
    # The other learner's gradient is (5, 0), and it too has divided by two.
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda own: own.add_(torch.tensor([2.5, 0])))
    assert stepped({"resources.learners": 2}, [1.0, 4]) == [3, 2]


def test_gradients_are_clipped_by_their_norm():
    assert stepped({"train.grad_clip": 1}, [3.0, 4]) == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize(
    ("changes", "moved"),
    [({}, [True] * 4), ({"ddpg.policy_delay": 2}, [True, False] * 2), ({"ddpg.policy_gradient": False}, [False] * 4)],
)
def test_the_actor_moves_only_when_the_settings_say(changes, moved):
    method, batch = learning(changes)
    weights = [method.agent.actor.network[-1].bias.clone()]
    for number in range(4):
        method.learn(batch, number, RANDOM)
        weights.append(method.agent.actor.network[-1].bias.clone())
    assert torch.stack(weights).diff(dim=0).any(1).tolist() == moved


@pytest.mark.parametrize("changes", [{}, CLASSIC, CLASSIC | {"model.recent": 0}])
def test_the_policy_gradient_leaves_the_critic_alone(changes):
    method, batch = learning(changes)
    before = copy.deepcopy(method.critics.state_dict())
    method.learn(batch | {"weight": 0 * batch["weight"]}, 0, RANDOM)
    torch.testing.assert_close(method.critics.state_dict(), before, rtol=0, atol=0)


def test_targets_move_by_tau_after_each_update():
    loop = looping(CLASSIC | {"ddpg.tau": 0.25})
    method = loop.trainer.method

    def targets():
        return [*method.target.parameters(), *method.target_critics.parameters()]

    before = copy.deepcopy(targets())
    assert method.update(loop.sampler.sample(4, 0)[0], range(32), RANDOM)[0] == 1
    for old, target, online in zip(
        before, targets(), [*method.agent.parameters(), *method.critics.parameters()], strict=True
    ):
        assert not torch.equal(old, online)
        torch.testing.assert_close(target, 0.75 * old + 0.25 * online)


def test_td3_moves_its_targets_only_with_its_actor():
    loop = looping({"ddpg.policy_delay": 3})
    method, rollout, moved = loop.trainer.method, loop.sampler.sample(4, 0)[0], []
    for update in range(6):
        before = method.target_critics[0][-1].bias.clone()
        method.update(rollout, range(32 * update, 32 * (update + 1)), RANDOM)
        moved.append(not torch.equal(before, method.target_critics[0][-1].bias))
    assert moved == [True, False, False] * 2


def test_every_learner_has_the_same_response_model(monkeypatch):
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda gradient: None)
    loops = [looping({"env.boredom": True, "resources.learners": 2}) for _ in range(2)]
    rollout, initial = loops[0].sampler.sample(12, 0)[0], copy.deepcopy(loops[0].trainer.response.model.state_dict())
    for rank, loop in enumerate(loops):
        loop.trainer.rank = rank
        loop.trainer.learn(rollout, range(384))
    first, second = (loop.trainer.response.model.state_dict() for loop in loops)
    assert not torch.equal(first["by_item"], initial["by_item"])
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_action_played_is_the_actors_plus_noise_that_restarts_with_each_episode():
    rollout, _ = looping({"noise.sigma": 0.5, "noise.theta": 0}).sampler.sample(12, 0)
    expected = 0.5 * np.sqrt([*range(1, 11), 1, 2])
    np.testing.assert_allclose(rollout["action"].std((1, 2)), expected, rtol=0.12)


def test_divergence_is_reported():
    with pytest.raises(Diverged, match=r"Lower ddpg\.lr"):
        looping({"ddpg.lr": 1e6}).iterate()


def test_the_restraint_is_a_group_lasso_and_a_trust_region():
    method, batch = learning({"ddpg.correction_penalty": 2, "ddpg.trust_penalty": 10})
    state, action = torch.tensor(batch["observation"][:2]), torch.zeros(2, method.agent.space.action_size)
    action[:, 0], action[:, 1] = torch.tensor([1.0, 7]), 3
    # Root mean squares of 5 and 3; the untrained target's action is zero.
    assert method.restraint(state, action).item() == pytest.approx(2 * (5 + 3) + 10 * (25 + 9), abs=0.2)


def test_hindsight_counts_the_likes_in_each_band_of_popularity():
    loop = looping({"env.new_user_share": 1})
    episodes, (rollout, _) = loop.sampler.episodes, loop.sampler.sample(13, 0)
    dataset = loop.trainer.dataset
    liked = episodes.candidates.flags()[1]
    ahead = (dataset.like_rate > dataset.like_rate[:, None]) @ dataset.like_rate / dataset.like_rate.sum()
    counts = np.stack([liked[:, (ahead * 4).astype(int).clip(max=3) == band].sum(1) for band in range(4)], 1)
    usual = dataset.train.liked.sum() / np.count_nonzero(dataset.train.likes().lengths) / 4
    np.testing.assert_allclose(rollout["hindsight"][-1], 1.5 * (np.sqrt(counts / usual) - 1), atol=1e-5)
    # The step that ends an episode still has that episode's user.
    assert (rollout["hindsight"][9] == rollout["hindsight"][0]).all()
