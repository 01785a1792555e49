"""The RLlib EnvRunner: it steps all its users as arrays, where the stock one builds an object for each step."""

import math
from functools import cached_property
from typing import Any

import gymnasium as gym
import ray
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from ray.tune.registry import ENV_CREATOR, _global_registry

from rllib_rec.algorithms.agent import method_class
from rllib_rec.algorithms.returns import Columns
from rllib_rec.algorithms.sampler import Sampler
from rllib_rec.env.multi_agent import MultiUserEnv
from rllib_rec.env.stepped import SteppedEpisodes
from rllib_rec.errors import UserError
from rllib_rec.rllib.callbacks import EpisodeCallbacks, is_listening


class ArrayEnvRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.module = config.get_multi_rl_module_spec(spaces=self.get_spaces()).build()
        self.make_env()

    def make_env(self) -> None:
        """Only a user's own environment is made, or one that a callback waits for."""
        config, creator = self.config, self.config.env
        if isinstance(creator, str):
            if not _global_registry.contains(ENV_CREATOR, creator):
                raise UserError(f"No environment is registered as {creator!r}: call ray.tune.register_env first.")
            creator = _global_registry.get(ENV_CREATOR, creator)
        self.env = None
        if creator is not MultiUserEnv or is_listening(config):
            context = EnvContext(config.env_config, self.worker_index or 0, num_workers=config.num_env_runners)
            self.env = creator(context)
            if not isinstance(self.env, MultiUserEnv) or self.env.settings != config.settings:
                raise UserError(
                    f"{config.env!r} must make a MultiUserEnv, or a subclass of it, from the env_config that it is "
                    "given. Put any change of settings in that env_config."
                )
            EpisodeCallbacks(self, 1).tell("on_environment_created", env=self.env, env_context=context)

    @cached_property
    def sampler(self) -> Sampler:
        """Made on first use, as evaluation runners never sample."""
        module = self.module[DEFAULT_MODULE_ID]
        method = method_class(module.settings)(module.agent, module.settings)
        stepped = SteppedEpisodes(self.env) if self.env and type(self.env) is not MultiUserEnv else None
        sampler = Sampler(method, self.config.dataset, max((self.worker_index or 0) - 1, 0), stepped)
        if is_listening(self.config):
            sampler.listeners.append(EpisodeCallbacks(self, float(sampler.worth)))
        return sampler

    def sample(self, *, num_timesteps: int = 1, **kwargs: Any) -> Columns:
        """A rollout of this many steps by `env.users`. Training calls the sampler itself."""
        return self.sampler.sample(num_timesteps, 0)[0]

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        """A user's index in, a score for each item out: what the module's forward pass gives."""
        dataset = self.config.dataset
        spaces: tuple[gym.Space, gym.Space]
        spaces = gym.spaces.Discrete(dataset.users), gym.spaces.Box(-math.inf, math.inf, (dataset.items,))
        return dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, DEFAULT_MODULE_ID), spaces)

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Nothing: RLlib would copy it to other runners. The Algorithm saves each runner's sampler itself."""
        return {}

    def set_state(self, state: Any) -> None:
        state = _fetched(state)
        if COMPONENT_RL_MODULE in state:
            self.module.set_state(_fetched(state[COMPONENT_RL_MODULE]))

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        return (), {"config": self.config}

    def get_metrics(self) -> dict[str, Any]:
        return self.metrics.reduce()

    def assert_healthy(self) -> None:
        assert DEFAULT_MODULE_ID in self.module


def _fetched(value: Any) -> Any:
    return ray.get(value) if isinstance(value, ray.ObjectRef) else value
