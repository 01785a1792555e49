"""The named features of a step, in whose terms the explaining critic predicts."""

from collections.abc import Callable

import numpy as np

from rllib_rec.config.env import Env
from rllib_rec.config.members import member
from rllib_rec.data.categories import novelty
from rllib_rec.data.dataset import Dataset
from rllib_rec.env.user_models.base import Step
from rllib_rec.errors import UserError

Outcome = Callable[[Step], np.ndarray]


class StepFeatures:
    """First the outcomes, which depend on the user; then the traits, which the item alone fixes."""

    def __init__(self, dataset: Dataset, settings: Env) -> None:
        outcomes: list[tuple[str, Outcome]] = [("like", lambda step: step.liked), ("miss", lambda step: ~step.liked)]
        if settings.discovery or settings.responses or dataset.train.value is not None:
            outcomes.append(("reward", lambda step: step.reward))
        elif settings.fatigue:
            outcomes.append(("fatigue", lambda step: step.liked - step.reward))
        if settings.learned or settings.patience or settings.boredom or settings.responses:
            outcomes.append(("leaving", lambda step: step.left))
        outcomes += [(name.rpartition(":")[2], member(name, {})) for name in settings.features]
        self.outcomes = [outcome for _, outcome in outcomes]
        self.traits = np.column_stack([novelty(dataset.like_rate), dataset.genres])
        self.names = [*(name for name, _ in outcomes), "novelty", *(f"genre:{name}" for name in dataset.genre_names)]
        if len(set(self.names)) < len(self.names):
            raise UserError(f"Two step features share a name, in {self.names}: rename your function.")
        weights = {"reward": 1.0} if "reward" in self.names else {"like": 1.0, "fatigue": -1.0}
        self.reward_weights = [weights.get(name, 0.0) for name in self.names]
        """The reward is the features' sum with these weights."""

    def __call__(self, step: Step) -> np.ndarray:
        columns = [*(outcome(step) for outcome in self.outcomes), self.traits[step.item]]
        return np.column_stack(columns).astype(np.float32)
