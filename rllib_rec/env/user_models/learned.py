"""Users who behave as those of the log's sessions did."""

import numpy as np
from scipy.special import expit

from rllib_rec.config.env import Env
from rllib_rec.data.cases import Cases
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.sessions import SessionCases, Sessions
from rllib_rec.env.learned.behaviour import behaviour_of, networks_of
from rllib_rec.env.learned.inputs import MEMORY, NOTHING, Past
from rllib_rec.env.learned.planning import finding_of
from rllib_rec.env.user_models.base import Step, UserModel


class Learned(UserModel):
    """`caution` standard deviations of the ensemble come off each reward, and go onto each chance of leaving.

    Without it, as for judging a policy, a step pays what it is expected to, which spares the return much noise.
    """

    def __init__(self, dataset: Dataset, sessions: Sessions, caution: float | None = None) -> None:
        self.behaviour, self.networks = behaviour_of(dataset, sessions), networks_of(dataset, sessions)
        self.caution, self.session_repeat_probability = caution, dataset.session_repeat_probability

    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        return np.tile(np.repeat(np.array([NOTHING, 0], np.int32), [MEMORY, MEMORY + 1]), (users, 1))

    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        past = Past(state[:, :MEMORY], state[:, MEMORY:-1] > 0, state[:, -1])
        behaviour, networks = self.behaviour, self.networks
        context = behaviour.context(past, step.user, step.item)

        chances = expit(networks["click"](*behaviour.click(context, behaviour.taste.logits(step.user, step.item))))
        if self.session_repeat_probability is not None:
            # The networks are fitted to one impression of an item per session.
            chances[:, (past.shown == step.item[:, None]).any(1)] = self.session_repeat_probability
        multiples = networks["value"](*behaviour.value(context)).clip(0) if "value" in networks else 1
        expected, chance = chances * multiples, chances.mean(0).clip(1e-9)
        liked, caution = random.random(len(chance)) < chance, self.caution or 0
        paid = (expected.mean(0) - caution * expected.std(0)).clip(0)
        # In training only a click pays, as it is with real users.
        paid = paid if self.caution is None else liked * paid / chance
        hazards = expit(networks["leave"](*behaviour.leave(context, liked, past.steps)))
        left = random.random(len(chance)) < hazards.mean(0) + caution * hazards.std(0)

        reward, misses = paid * behaviour.usual_value(step.user, step.item), ~liked * (past.misses + 1)
        after = [step.item, past.shown[:, :-1], liked, past.liked[:, :-1], past.steps + 1]
        answered = step._replace(liked=liked, misses=misses, reward=reward, left=step.left | left)
        return np.column_stack(after).astype(np.int32), answered


def learned_model(settings: Env, dataset: Dataset, held_out: Cases | None) -> Learned:
    """Held-out users follow a model of their own part's sessions, whose errors the policy has had no way to learn."""
    assert dataset.sessions is not None and isinstance(dataset.validation, SessionCases)
    if held_out is not None:
        assert isinstance(held_out, SessionCases)
        return Learned(dataset, held_out.sessions)
    # A sweep builds this once before it hands the dataset out, so all that its trials need is fitted now.
    finding_of(dataset)
    networks_of(dataset, dataset.validation.sessions)
    return Learned(dataset, dataset.sessions, settings.caution)
