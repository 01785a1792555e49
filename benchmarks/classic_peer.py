"""Stable-Baselines3's DDPG on the classic episodes, with the DRR state and the sizes of `drr_ou`."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from rllib_rec.algorithms.noise import OrnsteinUhlenbeck
from rllib_rec.env.training import training_episodes
from rllib_rec.models.drr import DRR
from rllib_rec.policy import Policy


def observation(feedback):
    return np.column_stack([feedback.user, feedback.shown]).astype(np.float32)


class DRRState(BaseFeaturesExtractor):
    def __init__(self, space, config, shape):
        super().__init__(space, 3 * config.model.dim)
        self.drr = DRR(config, shape)

    def forward(self, observations):
        return self.drr.state(observations.long().numpy())


class ArrayNoise(VectorizedActionNoise):
    """The peer's own noise loops over users in Python. Lending it ours shows how much of the gap that is."""

    def __init__(self, config, size):
        super().__init__(NormalActionNoise(np.zeros(1), np.ones(1)), 1)
        self.process = OrnsteinUhlenbeck(config.env.users, size, config.noise.sigma, config.noise.theta)
        self.random = np.random.default_rng(config.seed)

    def __call__(self):
        return self.process.step(self.random)

    def reset(self, indices=None):
        if indices is not None:
            self.process.reset(indices)


class ArrayEnv(VecEnv):
    def __init__(self, dataset, config):
        self.episodes, self.random = training_episodes(dataset, config, config.env.users), np.random.default_rng(0)
        self.item_vectors = None
        spaces = gym.spaces.Box(0, np.inf, (1 + config.model.recent,)), gym.spaces.Box(-1, 1, (config.model.dim,))
        super().__init__(config.env.users, *spaces)

    def reset(self):
        self.episodes.reset(np.arange(self.num_envs), self.random)
        return observation(self.episodes.feedback())

    def step_async(self, actions):
        self.actions = torch.as_tensor(actions, dtype=torch.float32)

    def step_wait(self):
        episodes = self.episodes
        step, terminated, cut_off = episodes.show(
            episodes.candidates.best_match(self.actions, self.item_vectors), self.random
        )
        last, infos = observation(episodes.feedback()), [{} for _ in range(self.num_envs)]
        ended = np.flatnonzero(terminated | cut_off)
        for slot in ended:
            infos[slot] = {"terminal_observation": last[slot], "TimeLimit.truncated": cut_off[slot]}
        if len(ended):
            episodes.reset(ended, self.random)
        return observation(episodes.feedback()), step.reward, terminated | cut_off, infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def stable_baselines_ddpg(dataset, config, our_noise=False):
    zeros = np.zeros(config.model.dim)
    own_noise = OrnsteinUhlenbeckActionNoise(zeros, zeros + config.noise.sigma, config.noise.theta, dt=1)
    env = ArrayEnv(dataset, config)
    state = {"config": config, "shape": DRR.shape_of(dataset, config)}
    model = DDPG(
        "MlpPolicy",
        env,
        learning_rate=config.ddpg.lr,
        buffer_size=config.replay.capacity,
        learning_starts=0,
        batch_size=config.ddpg.batch_size,
        tau=config.ddpg.tau,
        gamma=config.ddpg.gamma,
        gradient_steps=config.env.users // config.ddpg.steps_per_update,
        action_noise=ArrayNoise(config, config.model.dim) if our_noise else own_noise,
        policy_kwargs={
            "net_arch": [config.model.hidden],
            "features_extractor_class": DRRState,
            "features_extractor_kwargs": state,
            "share_features_extractor": True,
        },
        seed=config.seed,
        device="cpu",
    )
    env.item_vectors = model.actor.features_extractor.drr.items.detach()
    return model


class PeerRanker(Policy):
    def __init__(self, model):
        self.model = model

    def scorer(self, history):
        observe = self.model.actor.features_extractor.drr.observer(history)

        @torch.no_grad()
        def scores(feedback):
            view = observe(feedback)
            return view.scores(self.model.actor(torch.from_numpy(view.observation).float()))

        return scores
