"""The RLlib Algorithm: the training loop, on RLlib's runners and learners."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.exceptions import RayActorError
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_RETURN_MEAN,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.loop import Loop
from rllib_rec.algorithms.sampler import Sampler
from rllib_rec.algorithms.trainer import Trainer
from rllib_rec.errors import UserError
from rllib_rec.format_1 import agent_from, migrated
from rllib_rec.format_1.pickles import env_config_from, served_arrays
from rllib_rec.rllib.config import DDPGConfig
from rllib_rec.rllib.startup import start_ray

SNAPSHOT = "ddpg"


class RLlibLoop(Loop):
    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__(algorithm.config.settings, algorithm.config.dataset)
        self.learners, self.runners = algorithm.learner_group, algorithm.env_runner_group
        self.remote_runners = algorithm.config.num_env_runners

    def on_trainers[Result](self, call: Callable[[Trainer], Result]) -> list[Result]:
        results = [result.get() for result in self.learners.foreach_learner(lambda learner: call(learner.trainer))]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def on_samplers[Result](self, call: Callable[[Sampler], Result]) -> list[Result]:
        return self.on_runners(lambda runner: call(runner.sampler))

    def on_runners[Result](self, call: Callable[[Any], Result]) -> list[Result]:
        """On those that sample. An ordinary error comes back as itself: RLlib would take it for a lost process."""
        if not self.remote_runners:
            return [call(self.runners.local_env_runner)]

        def attempt(runner: Any) -> tuple[int, Result | Exception]:
            try:
                return runner.worker_index, call(runner)
            except Exception as error:
                return runner.worker_index, error

        results = dict(self.runners.foreach_env_runner(attempt, local_env_runner=False))
        if len(results) < self.remote_runners:
            raise RayActorError(error_msg="A remote runner was lost.")
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        return [results[index] for index in sorted(results)]

    def share_weights(self) -> None:
        """Blocking, unlike `sync_weights`, so that remote runs repeat exactly."""
        if self.learners.is_remote or self.remote_runners:
            state = {COMPONENT_RL_MODULE: self.learners.get_weights()}
            self.runners.foreach_env_runner(
                lambda runner: runner.set_state(state), local_env_runner=self.learners.is_remote
            )


class DDPG(Algorithm):
    """It trains by whichever method `algorithm` names; DDPG is the default."""

    config: DDPGConfig
    stored_agent: Agent | None = None
    """A model of format 1, which is served until training goes on."""
    reads_components = True

    @classmethod
    def get_default_config(cls) -> DDPGConfig:
        return DDPGConfig()

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        return super().default_resource_request(cls._resolved(config))

    @classmethod
    def _resolved(cls, config: AlgorithmConfig | dict | None) -> DDPGConfig:
        if isinstance(config, DDPGConfig):
            return config.resolved()
        if isinstance(config, dict) and "class" in config:
            if "filled" not in config:
                config = (
                    DDPGConfig().environment(config["env"], env_config=env_config_from(config["settings"])).get_state()
                )
            return DDPGConfig.from_state(config).resolved()
        return DDPGConfig().update_from_dict(config or {}).resolved()

    def __init__(self, config: AlgorithmConfig | dict | None = None, **kwargs: Any) -> None:
        config = self._resolved(config)
        if config.num_gpus_per_learner and not config.num_learners and not torch.cuda.is_available():
            raise UserError("A GPU was asked for, and torch finds none here: install its CUDA build, or ask for none.")
        # RLlib would otherwise start Ray with defaults that listen on every interface and call out.
        start_ray()
        super().__init__(config, **kwargs)

    def setup(self, config: AlgorithmConfig) -> None:
        super().setup(config)
        self.loop = RLlibLoop(self)
        if self.learner_group.is_local:
            # In one process the learner and the runner can share one module, and nothing is copied.
            (module,) = self.learner_group.foreach_learner(lambda learner: learner.module)
            self.env_runner.module = module.get()

    def training_step(self) -> None:
        self.stored_agent = None
        figures, returns = self.loop.iterate()
        self.metrics.aggregate(self.loop.on_runners(lambda runner: runner.get_metrics()), key=ENV_RUNNER_RESULTS)
        lifetime = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
        self.metrics.log_value(
            lifetime, self.loop.steps - self.metrics.peek(lifetime, default=0), reduce="lifetime_sum"
        )
        if returns:
            self.metrics.log_value((ENV_RUNNER_RESULTS, EPISODE_RETURN_MEAN), float(np.mean(returns)), reduce="item")
        self.metrics.log_dict(figures, key=(LEARNER_RESULTS, DEFAULT_MODULE_ID), reduce="item")

    def served_agent(self) -> Agent:
        if self.stored_agent:
            return self.stored_agent
        if self.learner_group.is_local:
            return self.loop.on_trainers(lambda trainer: trainer.served)[0]
        # As arrays, since this process may lack the learner's GPU.
        return Agent.from_arrays(self.config.settings, self.loop.on_trainers(lambda each: each.served.arrays())[0])

    def snapshot(self) -> dict[str, Any]:
        return self.loop.state()

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        settings, is_format_1 = self.config.settings, "learner" in snapshot
        self.loop.restore(migrated(snapshot, self.loop.state()) if is_format_1 else snapshot)
        self.stored_agent = agent_from(settings, served_arrays(snapshot, settings)) if is_format_1 else None

    def restore_from_path(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """The Algorithm's own state holds all the weights. The copies beside it may be of an older model."""
        self.reads_components = kwargs.get("component") is not None
        try:
            super().restore_from_path(path, *args, **kwargs)
        finally:
            self.reads_components = True

    def get_checkpointable_components(self) -> list:
        return super().get_checkpointable_components() if self.reads_components else []

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        return state | {SNAPSHOT: self.snapshot()} if components is None else state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if SNAPSHOT in state:
            self.restore_snapshot(state[SNAPSHOT])
