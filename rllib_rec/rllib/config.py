"""RLlib's fluent config, as a view of this package's settings."""

from typing import Any, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_rec.algorithms.agent import Agent, method_class, space_class
from rllib_rec.config import Config
from rllib_rec.config.loading import FIELDS, load_config, value_of
from rllib_rec.data.dataset import Dataset
from rllib_rec.env.multi_agent import MultiUserEnv
from rllib_rec.env.views import read_env_config, settings_of
from rllib_rec.errors import UserError
from rllib_rec.models.signals import WeightedSignals
from rllib_rec.rllib.learner import ArrayLearner
from rllib_rec.rllib.module import AgentModule
from rllib_rec.rllib.rllib_names import GPUS, SETTINGS, key_of, require_understood
from rllib_rec.rllib.runner import ArrayEnvRunner
from rllib_rec.rllib.validation import validate_policy


class DDPGConfig(AlgorithmConfig):
    """`DDPGConfig().environment(MultiUserEnv, env_config={"preset": "drr_ou"}).training(tau=0.01).build_algo()`.

    It configures the other algorithms too: `env_config={"algorithm": "ppo"}`.
    """

    settings: Config
    dataset: Dataset

    def __init__(self, algo_class: type | None = None) -> None:
        from rllib_rec.rllib.algorithm import DDPG

        super().__init__(algo_class=algo_class or DDPG)
        # None, so that any value that a user gives can be told from the default.
        for name in (*SETTINGS, "train_batch_size", "evaluation_duration"):
            setattr(self, name, None)
        self.env = MultiUserEnv
        self.env_runner_cls = ArrayEnvRunner
        self.custom_evaluation_function = validate_policy
        self.evaluation_interval = 1
        # There are no connectors to keep in step, and the Algorithm hands out weights itself.
        self.broadcast_env_runner_states = self.merge_env_runner_states = False
        # A runner that fails would lose its episodes; failing the trial lets it go on from a checkpoint.
        self.restart_failed_env_runners = False
        self.log_sys_usage = False
        self.filled: dict[str, Any] = {}
        """What `resolved` has filled in, as opposed to what the user gave."""

    def training(
        self,
        *,
        tau: float | None = None,
        sigma: float | None = None,
        theta: float | None = None,
        n_step: int | None = None,
        **kwargs: Any,
    ) -> Self:
        super().training(**kwargs)
        for name, value in {"tau": tau, "sigma": sigma, "theta": theta, "n_step": n_step}.items():
            if value is not None:
                setattr(self, name, value)
        return self

    def resolved(self) -> Self:
        """A copy that holds the checked `settings` and the `dataset`, with RLlib's names filled in from them."""
        if not isinstance(self.env, str) and not (isinstance(self.env, type) and issubclass(self.env, MultiUserEnv)):
            raise UserError(f"This algorithm trains on MultiUserEnv or a subclass of it, not on {self.env!r}.")
        given = {name: value for name, value in vars(self).items() if (name, value) not in self.filled.items()}
        require_understood(given, dict(vars(DDPGConfig())))
        config = self.copy(copy_frozen=False)
        changes = self._changes(given)
        config.settings, config.dataset = read_env_config(self.env_config, changes)
        if "dataset" not in self.env_config:  # A checkpoint's config has one, and must restore whatever it holds.
            _validate_actor_settings(config.settings, changes)
        config.env_config = config.settings.model_dump() | {"dataset": config.dataset}

        keys = {name: key_of(name, config.settings) for name in SETTINGS}
        # RLlib's seed switches torch to slow deterministic kernels; ours needs no global state.
        config.filled = {name: value_of(config.settings, key) for name, key in keys.items() if key} | {"seed": None}
        config.filled |= {"train_batch_size": 1, "evaluation_duration": 1}
        config.filled |= {"_train_batch_size_per_learner": config.filled.get("_train_batch_size_per_learner", 1)}
        if not any(getattr(self, name) for name in GPUS):
            config.filled |= dict.fromkeys(GPUS, config.settings.resources.gpus)
        vars(config).update(config.filled)
        return config

    def _changes(self, given: dict[str, Any]) -> dict[str, Any]:
        """A `param_space` may also name our own keys, such as `noise.sigma`."""
        changes = {key: value for key, value in given.items() if key in FIELDS and key not in SETTINGS}
        settings = load_config(settings_of(self.env_config), changes)
        for name in SETTINGS:
            if given.get(name) is not None:
                if (key := key_of(name, settings)) is None:
                    raise UserError(f"algorithm={settings.algorithm} has no {name.lstrip('_')}: leave it out.")
                changes[key] = given[name]
        if gpus := max(given.get(name, 0) for name in GPUS):
            changes |= {"resources.gpus": gpus, "resources.device": "cuda"}
        return changes

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        shape = Agent.shape_of(self.dataset, self.settings)
        return RLModuleSpec(AgentModule, model_config={"settings": self.settings, "shape": shape})

    def get_default_learner_class(self) -> type[ArrayLearner]:
        return ArrayLearner


def _validate_actor_settings(settings: Config, changes: dict[str, Any]) -> None:
    keys = [key for key in changes if key.startswith(method_class(settings).sections)]
    is_idle = settings.train.plays == "to_plan" and not settings.seeks_return
    if keys and is_idle and space_class(settings) is WeightedSignals:
        raise UserError(
            f"{', '.join(keys)} would have no effect, as train.plays=to_plan trains no actor here: in env_config, "
            "turn on a user model, set sweep.objective=episode_return, or use the preset quickstart or drr_ou."
        )
