"""The conditions under which each setting has an effect on a trial."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from rllib_rec.config import Config
from rllib_rec.config.data import DATAFRAME
from rllib_rec.config.loading import value_of

if TYPE_CHECKING:
    from rllib_rec.algorithms.method import Method
    from rllib_rec.data.log import Log

WORKBOOK_SUFFIX = "xls[xmb]?|ods"


@dataclass
class TrialContext:
    """What the conditions read. The properties import lazily, so that listing the table needs no torch."""

    config: Config
    sweep_config: Config
    """The config that `config` was drawn from. It has the search, and records which keys were set."""
    log: Log

    @cached_property
    def method(self) -> type[Method]:
        from rllib_rec.algorithms.agent import method_class

        return method_class(self.config)

    @cached_property
    def has_ranker(self) -> bool:
        from rllib_rec.algorithms.agent import space_class
        from rllib_rec.models.drr import DRR

        return not issubclass(space_class(self.config), DRR)

    @property
    def trains_ranker(self) -> bool:
        return self.has_ranker and self.config.ranking.enabled

    @property
    def has_explainer(self) -> bool:
        return self.has_ranker and self.config.critic.combiner != "none"

    @property
    def needs_actor(self) -> bool:
        """Whether an actor could be served, or the user has asked to train one regardless."""
        is_explicit = "plays" in self.sweep_config.train.model_fields_set or "train.plays" in self.sweep_config.search
        return self.config.seeks_return or not self.has_ranker or (is_explicit and self.config.train.plays == "always")

    @property
    def trains_actor(self) -> bool:
        return bool(self.method.rollout_length) and self.needs_actor

    @property
    def has_misses(self) -> bool:
        from rllib_rec.data.likes import logged_events

        return not logged_events(self.log, self.config.data).liked.all()

    @property
    def reads_log_file(self) -> bool:
        return self.config.data.source not in ("synthetic", DATAFRAME)

    def has_source_suffix(self, pattern: str) -> bool:
        return bool(re.search(rf"\.({pattern})$", self.config.data.source, re.IGNORECASE))


@dataclass(frozen=True)
class Condition:
    requirement: str
    """Completes the sentence "The setting has an effect only with ..."."""
    holds: Callable[[TrialContext], object]
    hint: str = ""


def _require_value(key: str, *values: object) -> Condition:
    requirement = f"{key}={' or '.join(str(value).lower() for value in values)}"
    return Condition(requirement, lambda trial: value_of(trial.config, key) in values)


def _require_above(key: str, minimum: float) -> Condition:
    return Condition(f"{key} above {minimum}", lambda trial: value_of(trial.config, key) > minimum)


def _require_algorithm(section: str, names: str) -> tuple[Condition, ...]:
    """A user's own algorithm declares what it reads in `Method.sections`."""
    return Condition(f"algorithm={names}", lambda trial: section.startswith(trial.method.sections)), SERVABLE_ACTOR


RANKER = Condition("a model.encoder other than drr", lambda trial: trial.has_ranker)
TRAINED_RANKER = RANKER, _require_value("ranking.enabled", True)
TRAINED_ENCODER = Condition("ranking.enabled=true", lambda trial: trial.trains_ranker or not trial.has_ranker)
EXPLAINER = RANKER, Condition("a critic.combiner other than none", lambda trial: trial.has_explainer)
RL_ALGORITHM = Condition("an algorithm other than supervised", lambda trial: trial.method.rollout_length)
SERVABLE_ACTOR = Condition(
    "an actor that can be served",
    lambda trial: trial.needs_actor,
    "Here the ranker is always served alone. The actor counts with a user model (such as --set env.boredom=true), "
    "with --set sweep.objective=episode_return, and in the presets quickstart and drr_ou.",
)
ACTOR = RL_ALGORITHM, SERVABLE_ACTOR
EPISODES = Condition("an actor or an explaining critic", lambda trial: trial.trains_actor or trial.has_explainer)
POLICY_GRADIENT = _require_value("ddpg.policy_gradient", True)
# Under drr the critic's loss trains the actor's state too.
ACTOR_UPDATES = Condition(
    POLICY_GRADIENT.requirement, lambda trial: POLICY_GRADIENT.holds(trial) or not trial.has_ranker
)
TIME_SPLIT = _require_value("split.by", "time")
SLATES = _require_above("env.slate", 1)
SEARCH = Condition("a searched key other than seed", lambda trial: trial.sweep_config.search.keys() - {"seed"})
OWN_LOG = Condition("a log other than synthetic", lambda trial: trial.config.data.source != "synthetic")
VALUE_REWARD = Condition(
    "a policy that is trained or selected by its return",
    lambda trial: (
        trial.config.data.columns.value == "none"
        or trial.config.sweep.objective == "episode_return"
        or (trial.trains_actor and trial.config.env.candidates == "catalogue")
    ),
    "The ranker predicts likes, whatever their value. To rank by value, add --set sweep.objective=episode_return.",
)

# A key needs the conditions of its section, then its own. An empty entry always has an effect, or is an upper limit.
CONDITIONS: dict[str, tuple[Condition, ...]] = {
    "seed": (),
    "search": (),
    "algorithm": (
        Condition(
            "an actor that can be served, or the value supervised",
            lambda trial: trial.needs_actor or not trial.method.rollout_length,
            SERVABLE_ACTOR.hint,
        ),
    ),
    "data": (),
    "data.separator": (
        Condition(
            "a log of delimited text",
            lambda trial: (
                trial.reads_log_file and not trial.has_source_suffix(f"{WORKBOOK_SUFFIX}|parquet|(nd)?jsonl?")
            ),
        ),
    ),
    "data.sheets": (Condition("a log in a workbook", lambda trial: trial.has_source_suffix(f"{WORKBOOK_SUFFIX}|zip")),),
    "data.outliers": (OWN_LOG,),
    "data.encoding": (
        Condition(
            "a log file or an items file",
            lambda trial: trial.reads_log_file or trial.config.data.items not in (None, "none", DATAFRAME),
        ),
    ),
    "data.date_format": (OWN_LOG, Condition("a time column", lambda trial: trial.log.time is not None)),
    "data.columns": (OWN_LOG,),
    "data.columns.value": (VALUE_REWARD,),
    "data.synthetic": (_require_value("data.source", "synthetic"),),
    "split": (),
    "env": (),
    "env.users": (EPISODES,),
    "env.min_likes": (EPISODES,),
    "env.new_user_share": (_require_value("env.candidates", "catalogue"), EPISODES),
    "env.session_gap": (
        _require_value("env.learned", True),
        Condition("a log without a session column", lambda trial: trial.log.session is None),
    ),
    "env.caution": (_require_value("env.learned", True), EPISODES),
    "env.features": EXPLAINER,
    "env.click_model": (SLATES,),
    "env.continuation": (SLATES, _require_value("env.click_model", "position", "dbn")),
    "env.satisfaction": (SLATES, _require_value("env.click_model", "dbn")),
    "model": (),
    "model.hidden": (TRAINED_ENCODER,),
    "model.recent": (TRAINED_ENCODER,),
    "model.dropout": TRAINED_RANKER,
    "model.features": (
        *TRAINED_RANKER,
        Condition("item features, from data.items", lambda trial: trial.log.items.num_columns > 1),
    ),
    "model.half_lives": (RANKER, TIME_SPLIT),
    "model.neighbours": (RANKER, _require_value("split.by", "time", "last")),
    "model.shrinkage": TRAINED_RANKER,
    "model.reliance": (*TRAINED_RANKER, TIME_SPLIT),
    "model.posterior_share": (RANKER,),
    "model.input_noise": TRAINED_RANKER,
    "model.shortlist": (
        Condition(
            "algorithm=dqn or an explaining critic",
            lambda trial: trial.has_explainer or (trial.trains_actor and "dqn" in trial.method.sections),
        ),
    ),
    "model.serve": (
        Condition(
            "a trained ranker or an actor with target weights",
            lambda trial: trial.trains_ranker or (trial.trains_actor and "replay" in trial.method.sections),
        ),
    ),
    "signals": (RANKER, *ACTOR),
    "signals.window": (_require_value("signals.learned", True),),
    "signals.lr": (_require_value("signals.learned", True),),
    "signals.hidden": (Condition("an algorithm other than dqn", lambda trial: "dqn" not in trial.method.sections),),
    "critic.combiner": (RANKER,),
    "critic.hidden": (EPISODES,),
    "critic.twin": _require_algorithm("critic.twin", "ddpg"),
    "critic.explaining_updates": EXPLAINER,
    "noise": _require_algorithm("noise", "ddpg"),
    "noise.theta": (_require_above("noise.sigma", 0),),
    "ddpg": _require_algorithm("ddpg", "ddpg"),
    "ddpg.actor_speed": (ACTOR_UPDATES,),
    "ddpg.correction_penalty": (RANKER, POLICY_GRADIENT),
    "ddpg.trust_penalty": (RANKER, POLICY_GRADIENT),
    "ddpg.policy_delay": (ACTOR_UPDATES,),
    "ddpg.target_noise": (_require_above("ddpg.gamma", 0),),
    "ppo": _require_algorithm("ppo", "ppo"),
    "ppo.gae_lambda": (_require_above("ppo.gamma", 0),),
    "dqn": _require_algorithm("dqn", "dqn"),
    "replay": _require_algorithm("replay", "ddpg or dqn"),
    "replay.beta": (_require_above("replay.alpha", 0),),
    "replay.beta_steps": (_require_above("replay.alpha", 0),),
    "ranking": TRAINED_RANKER,
    "ranking.misses": (Condition("a log with rows that are not likes", lambda trial: trial.has_misses),),
    "ranking.new_users": (_require_above("ranking.episodes", 0),),
    "ranking.session_steps": (_require_above("ranking.episodes", 0),),
    "ranking.horizon": (TIME_SPLIT,),
    "ranking.update_share": (TIME_SPLIT,),
    "ranking.lookahead": (_require_value("split.by", "last"),),
    "ranking.cold_items": (_require_value("split.by", "random", "last", "users"),),
    "ranking.average": (_require_value("model.serve", "target"),),
    "train.iterations": (),
    "train.plays": (RL_ALGORITHM,),
    "train.steps_per_iteration": ACTOR,
    "train.grad_clip": ACTOR,
    "evaluation": (),
    "sweep": (),
    "sweep.searcher": (SEARCH,),
    "sweep.trials": (SEARCH,),
    "sweep.scheduler": (
        Condition(
            SEARCH.requirement,
            # Without a search, PBT perturbs noise.sigma.
            lambda trial: SEARCH.holds(trial) or trial.config.sweep.scheduler != "asha",
        ),
    ),
    "sweep.interval": (_require_value("sweep.scheduler", "asha", "pbt"),),
    "resources": (),
    "resources.runners": ACTOR,
}


def get_conditions(key: str) -> tuple[Condition, ...]:
    """Raises KeyError for a key that neither has an entry nor is in a section with one."""
    if key == "ranking.enabled":  # The section's own switch.
        return (RANKER,)
    entries = [conditions for name, conditions in CONDITIONS.items() if f"{key}.".startswith(f"{name}.")]
    if not entries:
        raise KeyError(key)
    return tuple(condition for conditions in entries for condition in conditions)


def find_unmet_condition(key: str, trial: TrialContext) -> Condition | None:
    return next((condition for condition in get_conditions(key) if not condition.holds(trial)), None)
