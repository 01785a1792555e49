"""Before Ray starts: can each trial's parts be built, and does some trial use each setting that was given?"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from rllib_rec.config import Config
from rllib_rec.config.loading import FIELDS, Preset, with_values
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.log import Log
from rllib_rec.errors import UserError
from rllib_rec.sweep.conditions import VALUE_REWARD, Condition, TrialContext, find_unmet_condition
from rllib_rec.sweep.plan import iterate_possible_values

type Settings = dict[str, Any]

# What `train` runs with. Any other value of these, and any search, needs a sweep.
SINGLE_TRIAL = {"search": {}, "sweep.seeds": 1, "sweep.trials": 1, "sweep.searcher": "grid", "sweep.scheduler": "none"}
SWEEP_ONLY_KEYS = (*SINGLE_TRIAL, "sweep.interval")
TEST_KEYS = ("data.", "split.", "evaluation.")
# The other env.* keys define the episodes that `episode_return` is measured on.
TRAINING_ONLY_ENV_KEYS = (
    *("env.users", "env.candidates", "env.min_likes"),
    *("env.new_user_share", "env.caution", "env.features"),
)

logger = logging.getLogger(__name__)


def require_buildable(config: Config, dataset: Dataset) -> None:
    """This imports the user's own classes, and torch with them."""
    from rllib_rec.algorithms.agent import Agent, on_this_machine
    from rllib_rec.env.user_models import Users, user_models
    from rllib_rec.env.user_models.base import Items

    Users(user_models(config.env, Items.of(dataset)), 1)
    config = on_this_machine(config)
    Agent(config, Agent.shape_of(dataset, config))


def parts_of(config: Config) -> str:
    """Configs with the same parts are buildable together, or not at all."""
    return repr(
        (config.algorithm, config.model.encoder, config.env.simulated, config.env.features, config.env.candidates)
    )


def remove_sweep_settings(base: Settings, changes: Settings) -> tuple[Settings, Settings]:
    """The layers for one trial. A config may hold a sweep too, but a change that asks for one is rejected."""

    def find_conflicts(settings: Settings) -> str:
        keys = (key for key in settings if key.startswith(SWEEP_ONLY_KEYS))
        return ", ".join(key for key in keys if str(settings[key]) != str(SINGLE_TRIAL.get(key)))

    def remove_keys(settings: Settings) -> Settings:
        return type(settings)({key: value for key, value in settings.items() if not key.startswith(SWEEP_ONLY_KEYS)})

    if conflicts := find_conflicts(changes):
        raise UserError(f"train runs one trial, so {conflicts} would have no effect: use `rllib-rec sweep`.")
    if not isinstance(base, Preset) and (conflicts := find_conflicts(base)):
        logger.warning(f"train runs one trial, without the config's {conflicts}. `rllib-rec sweep` uses them.")
    return remove_keys(base), remove_keys(changes)


def validate_search(config: Config, changes: Settings) -> None:
    """For a new run only: a stored run resumes whatever it searches."""
    by_return = config.sweep.objective == "episode_return"
    for key in config.search:
        if key in changes:
            raise UserError(f"{key} is both set and searched, so the value set would have no effect: remove one.")
        if key.startswith(TEST_KEYS) or (by_return and key.startswith("env.") and key not in TRAINING_ONLY_ENV_KEYS):
            raise UserError(
                f"{key} changes how sweep.objective is measured, so the trial with the easiest test would win: "
                "run one sweep for each value, and compare each with its own baselines."
            )


def resolve_unused_settings(config: Config, log: Log, base: Settings, changes: Settings) -> Config:
    """Reject the user's settings that no trial can use. Returns `config` without a preset's such keys in its search."""
    preset, own = (base, changes) if isinstance(base, Preset) else ({}, base | changes)
    unused_in_preset = _find_unused_keys(config, log, preset)
    search = {key: values for key, values in config.search.items() if key not in unused_in_preset}
    config = config.model_copy(update={"search": search})
    if unused := _find_unused_keys(config, log, own):
        hints = dict.fromkeys(condition.hint for condition in unused.values() if condition.hint)
        sentences = [f"{text}: remove the setting, or meet that condition." for text in _describe_unused(unused)]
        raise UserError(" ".join([*sentences, *hints]))
    for text in _describe_unused(unused_in_preset):
        logger.warning(f"Dropped from the preset: {text}.")
    if log.value is not None and _find_unused_keys(config, log, {"data.columns.value": "value"}):
        logger.warning(f"The log's value column counts only in the metric episode_return. {VALUE_REWARD.hint}")
    return config


def _find_unused_keys(config: Config, log: Log, settings: Settings) -> dict[str, Condition]:
    """The keys of `settings` that no trial can use, each with a condition that it lacks. `null` only unsets a key."""
    given = {key.removeprefix("search.") for key, value in settings.items() if value is not None}
    keys, unused = [key for key in FIELDS if key in given], dict[str, Condition]()
    for values in iterate_possible_values(config):
        trial = TrialContext(with_values(config, values), config, log)
        unused = {key: unmet for key in keys if (unmet := find_unmet_condition(key, trial))}
        if not (keys := list(unused)):
            break
    return unused


def _describe_unused(unused: Mapping[str, Condition]) -> Iterable[str]:
    keys_by_requirement = defaultdict(list)
    for key, condition in unused.items():
        keys_by_requirement[condition.requirement].append(key)
    return [
        f"{', '.join(keys)} can have an effect only with {requirement}"
        for requirement, keys in keys_by_requirement.items()
    ]
