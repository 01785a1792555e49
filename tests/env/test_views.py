import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.utils.pre_checks.env import check_multiagent_environments

from rllib_rec import MultiUserEnv, OneUserEnv
from rllib_rec.env.training import training_episodes
from tests.support import CLASSIC, TINY, tiny


@pytest.mark.parametrize("changes", [CLASSIC, {"env.patience": 3, "env.fatigue": True}])
def test_dicts_and_arrays_give_identical_episodes(changes):
    config, dataset = tiny(changes)
    env, arrays = MultiUserEnv(TINY | changes), training_episodes(dataset, config, 32)
    playing, _ = env.reset(seed=5)
    arrays.reset(np.arange(32), np.random.default_rng(5))
    random, sizes = np.random.default_rng(0), []
    while playing:
        actions = random.uniform(-1, 1, (32, 16)).astype(np.float32)
        slots = {agent: int(agent.removeprefix("user_")) for agent in playing}
        _, rewards, terminated, cut_off, infos = env.step({agent: actions[slot] for agent, slot in slots.items()})
        items = arrays.candidates.best_match(torch.tensor(actions), torch.tensor(dataset.starting_vectors))
        step, left, out_of_time = arrays.show(items, random)
        ended, cut = (left, out_of_time) if changes is CLASSIC else (left | out_of_time, np.zeros(32, bool))
        for agent, slot in slots.items():
            by_dict = infos[agent]["item"], rewards[agent], terminated[agent], cut_off[agent]
            assert by_dict == (step.item[slot], step.reward[slot], ended[slot], cut[slot])
        playing = [agent for agent in slots if not (terminated[agent] or cut_off[agent])]
        assert (terminated["__all__"] or cut_off["__all__"]) == (not playing)
        sizes.append(len(playing))
    assert len(set(sizes)) > 3


def test_the_one_user_view_matches_the_multi_user_one():
    one, many = OneUserEnv(TINY), MultiUserEnv(TINY | {"env.users": 1})
    np.testing.assert_array_equal(one.reset(seed=3)[0], many.reset(seed=3)[0]["user_0"])
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 16)):
        np.testing.assert_equal(one.step(action), [part["user_0"] for part in many.step({"user_0": action})])


def test_both_checkers_pass():
    check_env(OneUserEnv(TINY), skip_render_check=True)
    check_multiagent_environments(MultiUserEnv(TINY))


@pytest.mark.parametrize(
    "stock",
    [
        lambda: PPOConfig().training(train_batch_size_per_learner=64, minibatch_size=32, num_epochs=1),
        lambda: (
            SACConfig()
            .training(
                train_batch_size_per_learner=32,
                num_steps_sampled_before_learning_starts=8,
                replay_buffer_config={"type": "MultiAgentEpisodeReplayBuffer"},
            )
            .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=30)
        ),
    ],
    ids=["ppo", "sac"],
)
def test_stock_algorithms_train_on_it(embedded_ray, stock):
    config = stock().environment(MultiUserEnv, env_config=TINY | {"env.users": 4, "env.patience": 4})
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
    algorithm = config.env_runners(num_env_runners=0).build_algo()
    before = {name: array.copy() for name, array in algorithm.learner_group.get_weights()["shared"].items()}
    result = algorithm.train()
    after = algorithm.learner_group.get_weights()["shared"]
    algorithm.stop()
    assert np.isfinite(result["learners"]["shared"]["total_loss"])
    assert any((before[name] != after[name]).any() for name in before)
