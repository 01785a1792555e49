"""The speed of training and of sweeps, beside Stable-Baselines3 and stock RLlib."""

import sys

from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import rllib_rec
from benchmarks.classic_peer import stable_baselines_ddpg
from benchmarks.common import against, fresh, in_turns, timed, timed_process
from benchmarks.peer_sweep import SHORT_SWEEP
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.rllib.startup import ray_running
from rllib_rec.sweep.trainable import build_algorithm

STEPS, UPDATES = 204_800, 1024


def classic(data, changes):
    config = load_config("drr_ou", {"data.source": data, "replay.alpha": 0} | changes)
    return config, prepare(load_log(config.data), config)


def steps(given, folder):
    data, turns = given.movielens, given.turns
    with ray_running():
        config, dataset = classic(data, {"train.steps_per_iteration": STEPS})
        ours, peer = build_algorithm(config, dataset), stable_baselines_ddpg(dataset, config)
        helped = stable_baselines_ddpg(dataset, config, our_noise=True)
        own, stock, lent = in_turns(
            turns,
            lambda: timed(ours.training_step),
            lambda: timed(peer.learn, STEPS, reset_num_timesteps=False),
            lambda: timed(helped.learn, STEPS, reset_num_timesteps=False),
        )
        yield against("Steps, classic model", "Stable-Baselines3 DDPG", own, stock, STEPS)
        yield against("The same", "the same, lent our array noise", own, lent, STEPS)

        learning = build_algorithm(*classic(data, {"ddpg.steps_per_update": 1, "train.steps_per_iteration": UPDATES}))
        times = in_turns(turns, lambda: timed(learning.training_step), lambda: timed(peer.train, UPDATES, 512))
        yield against("Updates alone, batch 512", "Stable-Baselines3 DDPG", *times, UPDATES)

        # Episodes of one length keep all of SAC's 256 agents in play, and so its updates per step equal to ours.
        count = 256 * 40
        config, dataset = classic(data, {"env.candidates": "catalogue", "train.steps_per_iteration": count})
        ours, sac = build_algorithm(config, dataset), stock_sac(config, dataset)
        times = in_turns(turns, lambda: timed(ours.training_step), lambda: timed(sac.train))
        assert sac.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime")) == turns * 40
        yield against("Steps through RLlib", "stock RLlib SAC", *times, count)


def stock_sac(config, dataset):
    return (
        SACConfig()
        .environment(rllib_rec.MultiUserEnv, env_config=config.model_dump() | {"dataset": dataset})
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .env_runners(num_env_runners=0, rollout_fragment_length=1)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[16], fusionnet_hiddens=[16], head_fcnet_hiddens=[]))
        .training(
            twin_q=False,
            train_batch_size_per_learner=512,
            num_steps_sampled_before_learning_starts=0,
            replay_buffer_config={"type": "MultiAgentEpisodeReplayBuffer"},
        )
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=40)
        .build_algo()
    )


def short_sweep(given, folder):
    data, turns = given.movielens, given.turns
    times = in_turns(
        turns,
        lambda: fresh(folder / "short", "sweep", "drr_ou", "--data", data, settings=SHORT_SWEEP),
        lambda: timed_process([sys.executable, "-m", "benchmarks.peer_sweep", "--data", data]),
    )
    yield against("32 short trials, whole process", "Tune with Stable-Baselines3 and `reuse_actors`", *times)


def sharing(given, folder):
    data, turns = given.movielens, given.turns
    search = {"search": "{noise.sigma: [0.04, 0.08], noise.theta: [0.3, 1], ddpg.tau: [0.05, 0.15]}", "sweep.seeds": 1}
    times = in_turns(
        turns,
        lambda: fresh(folder / "one", "train", "new_users", "--data", data),
        lambda: fresh(folder / "eight", "sweep", "new_users", "--data", data, settings=search),
    )
    yield against("One trial of `new_users`, whole process", "8 over sigma, theta and tau", *times)
