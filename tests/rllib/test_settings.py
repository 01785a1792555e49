"""Whatever is set through RLlib takes effect, or is refused by name."""

import numpy as np
import pytest
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback

from rllib_rec import DDPGConfig, MultiUserEnv, UserError
from tests.support import TINY, tiny

pytestmark = pytest.mark.usefixtures("embedded_ray")


def configured(env=MultiUserEnv, **changes):
    return DDPGConfig().environment(env, env_config=TINY | changes | {"dataset": tiny()[1]})


def trained(config):
    algorithm = config.build_algo()
    try:
        return algorithm.train(), algorithm.snapshot()["trainers"][0]["method"]
    finally:
        algorithm.stop()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda config: config.training(train_batch_size=32), "train_batch_size=32.*train_batch_size_per_learner"),
        (lambda config: config.training(grad_clip=1, grad_clip_by="value"), "grad_clip_by"),
        (lambda config: config.env_runners(explore=False), "explore"),
        (lambda config: config.environment(clip_rewards=True), "clip_rewards"),
        (lambda config: config.rl_module(model_config={"fcnet_hiddens": [8]}), "model_config"),
        (lambda config: config.multi_agent(policies_to_train=[]), "policies_to_train"),
        (lambda config: config.evaluation(evaluation_duration=10), "evaluation_duration"),
        (lambda config: config.resources(num_gpus=1), "num_gpus=1.*num_gpus_per_learner"),
        (lambda config: config.update_from_dict({"noise.sgima": 1}), "noise.sgima"),
        (lambda config: config.environment(env_config={"algorithm": "ppo"}).training(tau=0.1), "ppo has no tau"),
        (lambda config: config.learners(num_learners=2, num_gpus_per_learner=0.5), "cannot share a GPU"),
        (lambda config: config.environment("CartPole-v1"), "CartPole"),
    ],
)
def test_what_would_have_no_effect_is_refused(change, name):
    with pytest.raises(UserError, match=name):
        change(configured()).build_algo()


def test_rllibs_names_and_our_own_reach_the_settings():
    config = configured(algorithm="dqn").training(lr=0.5, grad_clip=2).update_from_dict({"dqn.epsilon": 0.7})
    settings = config.learners(num_gpus_per_learner=1).resolved().resolved().settings
    assert (settings.dqn.lr, settings.dqn.epsilon, settings.train.grad_clip) == (0.5, 0.7, 2)
    assert (settings.resources.device, settings.resources.gpus) == ("cuda", 1)


class Taxed(MultiUserEnv):
    """Each recommendation costs 10, and the first user leaves at once."""

    def step(self, actions):
        observations, rewards, terminated, *rest = super().step(actions)
        terminated |= {"user_0": True} if "user_0" in actions else {}
        return observations, {agent: reward - 10 for agent, reward in rewards.items()}, terminated, *rest


@pytest.mark.parametrize("registered", [False, True])
def test_a_subclass_is_really_stepped(registered):
    tune.register_env("taxed", Taxed)
    result, method = trained(configured("taxed" if registered else Taxed, **{"ddpg.n_step": 1}))
    assert set(method["replay"]["columns"]["reward"]) == {-10, -9}
    assert result["env_runners"]["episode_return_mean"] == pytest.approx(-(31 * 100 + 10) / 32 + 2, abs=2)


def test_the_stock_environment_can_be_registered():
    tune.register_env("stock", MultiUserEnv)
    assert trained(configured("stock"))[0]["num_env_steps_sampled_lifetime"] == 640


class Blind(MultiUserEnv):
    def step(self, actions):
        observations, *rest = super().step(actions)
        return {agent: 0 * each for agent, each in observations.items()}, *rest


class Broken(MultiUserEnv):
    def __init__(self, config):
        raise KeyError("mine")


@pytest.mark.parametrize(("env", "error"), [(Blind, "Blind changes the observations"), (Broken, "mine")])
def test_a_subclass_that_cannot_work_says_so(env, error):
    with pytest.raises((UserError, KeyError), match=error):
        trained(configured(env))


def test_episode_callbacks_fire_with_whole_episodes():
    class Lengths(RLlibCallback):
        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("length", len(episode))
            returns.append(episode.get_return())

    returns, starts = [], []
    result, _ = trained(configured().callbacks(Lengths, on_episode_start=lambda **kwargs: starts.append(1)))
    assert (len(starts), len(returns), result["env_runners"]["length"]) == (64, 64, 10)
    assert np.mean(returns) == pytest.approx(result["env_runners"]["episode_return_mean"])


def faulty(step):
    raise KeyError("mine")


def test_an_error_in_a_remote_runner_is_not_taken_for_a_lost_process():
    with pytest.raises(KeyError, match="mine"):
        trained(configured(**{"env.responses": [f"{__name__}:faulty"]}).env_runners(num_env_runners=1))


def test_an_rl_setting_is_rejected_where_no_actor_is_trained():
    config = DDPGConfig().environment(env_config=TINY | {"train.plays": "to_plan"}).training(sigma=0.3)
    with pytest.raises(UserError, match=r"noise\.sigma would have no effect.*quickstart"):
        config.resolved()
    assert config.environment(env_config={"env.fatigue": True}).resolved().settings.noise.sigma == 0.3
