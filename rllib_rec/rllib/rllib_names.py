"""What each of RLlib's own settings means here. One that is not named on this page is refused."""

from typing import Any

from rllib_rec.algorithms.agent import method_class
from rllib_rec.config import Config
from rllib_rec.config.loading import FIELDS
from rllib_rec.errors import UserError

# Left at None, each takes its value from `env_config`. Those without a section belong to the algorithm's own.
SETTINGS = {
    "gamma": ".gamma",
    "lr": ".lr",
    "tau": ".tau",
    "n_step": ".n_step",
    "_train_batch_size_per_learner": ".batch_size",
    "sigma": ".sigma",
    "theta": ".theta",
    "grad_clip": "train.grad_clip",
    "num_env_runners": "resources.runners",
    "num_learners": "resources.learners",
    "num_cpus_for_main_process": "resources.cpus",
    "seed": "seed",
}
GPUS = ("num_gpus_per_learner", "num_gpus_per_env_runner")
# RLlib itself acts on these, around the training.
RLLIBS_OWN = (
    *("env", "env_config", "algo_class", "env_runner_cls", "_learner_class", "placement_strategy"),
    *("evaluation_interval", "custom_evaluation_function", "min_time_s_per_iteration", "log_level", "log_sys_usage"),
    # Bookkeeping, ours and RLlib's.
    *("settings", "dataset", "filled", "class", "_is_frozen", "_is_atari", "simple_optimizer"),
)
RLLIBS_FAMILIES = ("callbacks_", "num_cpus_per_", "custom_resources_per_", "extra_python_environs_", "__")
REMEDIES = {
    "train_batch_size": "train_batch_size_per_learner",
    "num_gpus": "num_gpus_per_learner",
    "explore": "sigma=0",
    "clip_rewards": "a user model (env.responses)",
    "_model_config": "the model.* and signals.* keys of env_config",
    "evaluation_duration": "the evaluation.* keys of env_config",
    "grad_clip_by": "grad_clip alone, which clips by the global norm",
}


def key_of(name: str, settings: Config) -> str | None:
    """The setting that RLlib's `name` stands for, if the algorithm has one."""
    key = SETTINGS[name]
    keys = [section + key for section in method_class(settings).sections] if key.startswith(".") else [key]
    return next((key for key in keys if key in FIELDS), None)


def require_understood(given: dict[str, Any], defaults: dict[str, Any]) -> None:
    for name, value in given.items():
        if name in (*SETTINGS, *GPUS, *FIELDS, *RLLIBS_OWN) or name.startswith(RLLIBS_FAMILIES):
            continue
        # Tune and checkpoints respell the one default policy, so only its name is compared.
        spelled = list if name == "policies" else repr
        if name not in defaults or spelled(value) != spelled(defaults[name]):
            remedy = f"use {REMEDIES[name]}" if name in REMEDIES else "leave it out (`rllib-rec settings` lists ours)"
            raise UserError(f"RLlib's {name.lstrip('_')}={value!r} would have no effect on this algorithm: {remedy}.")
