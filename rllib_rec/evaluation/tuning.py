"""Choose a baseline's settings on validation data."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
from torch import Tensor

from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines.base import Baseline, Grid, Settings
from rllib_rec.evaluation.baselines.repeat_weight import REPEAT_WEIGHT, REPEAT_WEIGHTS, build_baseline
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.policy import Policy, Scorer

# A run may validate on few episodes to save time, but that would leave the baselines badly tuned.
TUNING_EPISODES = 500
# Tuning ranks for as many users as make this many scores, but for no fewer users or positives than these.
TUNING_SCORES, TUNING_USERS, TUNING_POSITIVES = 25_000_000, 2500, 20_000
# Users times items, for each part of a blend.
KEPT_SCORES = 80_000_000


def climb(grid: Grid, starts: list[Settings], score: Callable[[Settings], float]) -> Settings:
    """From the best start, move one setting a step at a time until no single move helps."""
    scores = [score(start) for start in starts]
    here, best, tried, before = starts[np.argmax(scores)], max(scores), list(starts), None
    while here != before:
        before = here
        for (name, values), move in product(grid.items(), (1, -1)):
            while 0 <= (place := values.index(here[name]) + move) < len(values):
                if (there := here | {name: values[place]}) in tried:
                    break
                tried.append(there)
                if (found := score(there)) <= best:
                    break
                here, best = there, found
    return here


def objective_of(kind: type[Baseline], config: Config) -> str:
    return "episode_return" if kind.plays_episodes else config.sweep.objective


def tuned(kind: type[Baseline], parts: Mapping[str, Policy], dataset: Dataset, config: Config) -> Settings:
    objective, cases = objective_of(kind, config), dataset.validation
    if objective != "episode_return":
        enough = int(cases.positives.offsets.searchsorted(TUNING_POSITIVES))
        users = max(TUNING_SCORES // dataset.items, TUNING_USERS, enough)
        users = min(users, KEPT_SCORES // dataset.items + 1) if parts else users
        cases = cases.take(np.arange(min(users, len(cases.users))))
        parts = {name: _ScoredOnce(part) for name, part in parts.items()}

    def score(settings: Settings) -> float:
        policy = build_baseline(kind, dataset, **parts, **settings)
        if objective != "episode_return":
            return ranking_metrics(policy, cases, dataset, config)[objective].mean
        return episode_returns(
            policy, cases, dataset, config, max(config.evaluation.episode_users, TUNING_EPISODES)
        ).mean

    grid = kind.grid(dataset)
    last = {name: grid[name] for name in kind.tuned_last}
    first = {name: values for name, values in grid.items() if name not in last}
    starts = kind.starts(grid)
    if dataset.repeats:
        # The other settings are tuned at the better extreme: with own items as they score, or excluded.
        starts = [start | {REPEAT_WEIGHT: weight} for weight in (1, 0) for start in starts]
        last[REPEAT_WEIGHT] = REPEAT_WEIGHTS
    settings = climb(first, starts, score) if first or last else {}
    return climb(last, [settings], score) if last else settings


class _ScoredOnce(Policy):
    """For ranking the same cases again and again, without feedback."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.kept: dict[bytes, Tensor] = {}

    def scorer(self, history: Events) -> Scorer:
        def scores(feedback: Feedback) -> Tensor:
            if (users := feedback.user.tobytes()) not in self.kept:
                self.kept[users] = self.policy.scores(history, feedback)
            return self.kept[users].clone()

        return scores
