"""The simulated users: the built-in models, and the chain of those that a config turns on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rllib_rec.config.env import Env
from rllib_rec.config.members import member
from rllib_rec.data.cases import Cases
from rllib_rec.env.user_models.base import Items, Step, UserModel
from rllib_rec.env.user_models.fatigue import Sameness
from rllib_rec.env.user_models.learned import learned_model
from rllib_rec.errors import UserError

USER_MODELS = {
    "fatigue": "rllib_rec.env.user_models.fatigue:fatigue",
    "boredom": "rllib_rec.env.user_models.boredom:Boredom",
    "discovery": "rllib_rec.env.user_models.discovery:Discovery",
}


class Memoryless(UserModel):
    """A plain function of a `Step`."""

    def __init__(self, respond: Callable[[Step], Step]) -> None:
        self.respond = respond

    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        return np.zeros((users, 0))

    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        return state, self.respond(step)


def impatience(step: Step, patience: int) -> Step:
    return step._replace(left=step.left | (step.misses >= patience))


def user_models(settings: Env, items: Items, held_out: Cases | None = None) -> list[UserModel]:
    """In the order that they respond: for training, or for the users of `held_out`."""
    found = [member(name, USER_MODELS) for name in settings.switched_on]
    found += [partial(impatience, patience=settings.patience)] if settings.patience else []
    found += [member(name, USER_MODELS) for name in settings.responses]
    models = [each(items) if isinstance(each, type) else Memoryless(each) for each in found]
    models[:0] = [learned_model(settings, items.dataset, held_out)] if settings.learned else []
    return [Sameness(items), *models] if models or settings.features else []


class Users:
    """The hidden states of the users in play, under a chain of models."""

    def __init__(self, models: list[UserModel], slots: int) -> None:
        self.models = models
        self.states = [_state(model, model.reset(slots, np.random.default_rng(0)), slots) for model in models]

    def reset(self, slots: np.ndarray, random: np.random.Generator) -> None:
        for model, state in zip(self.models, self.states, strict=True):
            state[slots] = model.reset(len(slots), random)

    def respond(self, step: Step, examined: np.ndarray, random: np.random.Generator) -> Step:
        """Only the users who examined the item respond to it, or are changed by it."""
        (slots,) = examined.nonzero()
        if not self.models or not len(slots):
            return step
        seen = Step(*(column[slots] for column in step))
        for place, model in enumerate(self.models):
            state, seen = model.step(self.states[place][slots], seen, random)
            state = _state(model, state, len(slots))
            # A state that began as whole numbers must not round the fractions that follow.
            self.states[place] = self.states[place].astype(np.result_type(self.states[place], state), copy=False)
            self.states[place][slots] = state
        for column, values in zip(step, seen, strict=True):
            column[slots] = values
        return step


def _state(model: UserModel, state: np.ndarray, users: int) -> np.ndarray:
    if not isinstance(state, np.ndarray) or state.shape[:1] != (users,) or state.dtype == object:
        raise UserError(
            f"{type(model).__name__} gave a state that is not a NumPy array of numbers with a row for each user."
        )
    return state
