"""CPU time to the same return under `discovery`: our DDPG beside Stable-Baselines3 on our environment and signals.

Each side starts from the same trained ranker, and is validated after every 51,200 steps, off the clock.
"""

import math
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.classic_peer import ArrayNoise
from benchmarks.common import against
from benchmarks.planning import World
from rllib_rec.arrays import without_denormals
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.policy import Policy

STEPS, ROLLOUT, SECONDS = 51_200, 20, 30


class SignalEnv(VecEnv):
    """It also fits the learned signals, as our own training does."""

    def __init__(self, loop):
        self.space, self.episodes, self.response = (
            loop.trainer.agent.space,
            loop.sampler.episodes,
            loop.trainer.response,
        )
        self.random, self.rows = np.random.default_rng(loop.config.seed), []
        spaces = gym.spaces.Box(-9, 9, (self.space.state_size,)), gym.spaces.Box(-1, 1, (self.space.action_size,))
        super().__init__(loop.config.env.users, *spaces)

    def reset(self):
        self.observe = self.space.observer(self.episodes.reset(np.arange(self.num_envs), self.random))
        self.view = self.observe(self.episodes.feedback())
        return self.view.observation

    def step_async(self, actions):
        self.actions = torch.as_tensor(actions, dtype=torch.float32)

    def step_wait(self):
        episodes, view = self.episodes, self.view
        shown, answers = self.space.table.recent(episodes.feedback(), self.space.steps)
        item = episodes.candidates.best_match(view.queries(self.actions), view.item_vectors, view.base)
        step, _, ended = episodes.show(item, self.random)
        self.rows.append(step._asdict() | {"shown": shown, "answers": answers, "live": ended | True})
        if len(self.rows) == ROLLOUT:
            self.response.update(
                {name: np.stack([row[name] for row in self.rows]) for name in self.rows[0]}, self.random
            )
            self.rows = []
        # Nobody leaves under this user model, so all episodes end together.
        if ended.all():
            self.reset()
        else:
            self.view = self.observe(episodes.feedback())
        return self.view.observation, step.reward, ended, [{} for _ in ended]

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class PeerPolicy(Policy):
    def __init__(self, model, space):
        self.model, self.space = model, space

    def scorer(self, history):
        observe = self.space.observer(history)

        def scores(feedback):
            view = observe(feedback)
            return view.scores(torch.from_numpy(self.model.predict(view.observation, deterministic=True)[0]))

        return scores


def ppo(env, config):
    """The best of three settings on the first seed."""
    own, policy = config.ppo, {"log_std_init": math.log(0.12), "activation_fn": torch.nn.ReLU}
    batch = own.rollout * env.num_envs // own.minibatches
    settings = own.lr, own.rollout, batch, own.epochs, own.gamma, 0.9
    return PPO("MlpPolicy", env, *settings, policy_kwargs=policy, seed=config.seed, device="cpu")


def td3(env, config):
    """With our DDPG's returns, replay and noise, and an actor that starts at zero. Two other settings did no better."""
    own, noise = config.ddpg, ArrayNoise(config, env.action_space.shape[0])
    settings = {"tau": own.tau, "gamma": own.gamma, "n_steps": own.n_step, "target_policy_noise": 0.1}
    settings |= {"action_noise": noise, "policy_kwargs": {"net_arch": [64, 64]}, "seed": config.seed, "device": "cpu"}
    model = TD3("MlpPolicy", env, own.lr * 0.3, config.replay.capacity, 0, own.batch_size, **settings)
    for actor in (model.actor, model.actor_target):
        for parameter in actor.mu[-2].parameters():
            torch.nn.init.zeros_(parameter)
    return model


def curve(world, peer, seed):
    """Pairs of CPU seconds and validation return."""
    config = world.config("discovery", {"seed": seed, "critic.combiner": "none", "train.steps_per_iteration": STEPS})
    loop, points, spent = world.loop(config), [], 0.0
    loop.trainer.agent.acting.fill_(True)
    loop.trainer._actor_helps = lambda ranker: True  # It would validate.
    model = peer and peer(SignalEnv(loop), config)
    policy = PeerPolicy(model, loop.trainer.agent.space) if model else loop.trainer.served
    while spent < SECONDS:
        started = time.process_time()
        with without_denormals():
            model.learn(STEPS, reset_num_timesteps=False) if model else loop.iterate()
        spent += time.process_time() - started
        points.append((spent, episode_returns(policy, world.dataset.validation, world.dataset, config, 500).mean))
    return points


def planning(given, folder):
    """The goal is the lower of the two sides' best returns, for each seed."""
    world = World(Path(given.out), "ml-1m", {"data.source": given.movielens})

    def kept(peer, seed):
        return world.kept(lambda: curve(world, peer, seed), "curve", peer and peer.__name__, seed, SECONDS)

    for peer in (ppo, td3):
        curves = [[kept(side, seed) for side in (None, peer)] for seed in range(given.turns)]
        bests = np.array([[max(score for _, score in each) for each in pair] for pair in curves])
        times = [
            [next(spent for spent, score in each if score >= goal) for each in pair]
            for pair, goal in zip(curves, bests.min(1), strict=True)
        ]
        ours, theirs = np.median(bests, axis=0)
        row = against("CPU time to the same return", f"Stable-Baselines3 {peer.__name__.upper()}", *np.transpose(times))
        yield row | {"Best returns": f"{ours:.2f} and {theirs:.2f}"}
