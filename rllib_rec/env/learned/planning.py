"""Is there anything to plan for? Only if what was shown earlier in a session helps to predict what happens next."""

from typing import NamedTuple

import numpy as np
import torch

from rllib_rec.config.env import Env
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.sessions import SessionCases
from rllib_rec.env.learned.behaviour import Example, behaviour_of, networks_of, once
from rllib_rec.env.learned.ensemble import Ensemble, losses

OUTCOMES = {"click": "clicks", "leave": "leaving", "value": "what a click pays"}
# In a large log even a trace of taste or mood is significant, so a gain must also be worth having.
SMALLEST_GAIN, EVIDENCE = 0.005, 2.5
# Of a row. Where both models all but know an outcome, such as a fixed length, any difference would be a large share.
SMALLEST_LOSS = 0.05


class Gain(NamedTuple):
    """The share of the held-out loss that knowing the earlier items removes, and its standard error over users."""

    share: float
    error: float

    @property
    def is_clear(self) -> bool:
        return self.share > max(SMALLEST_GAIN, EVIDENCE * self.error)


class Finding(NamedTuple):
    gains: dict[str, Gain]
    sessions: int

    @property
    def worth_planning(self) -> bool:
        return any(gain.is_clear for gain in self.gains.values())

    def __str__(self) -> str:
        changes = ", ".join(
            f"{-gain.share:+.1%} ±{1.96 * gain.error:.1%} for {OUTCOMES[name]}" for name, gain in self.gains.items()
        )
        evidence = (
            f"On {self.sessions:,} held-out sessions, knowing what was shown earlier in the session changes the error "
            f"of the user model by {changes}."
        )
        if self.worth_planning:
            return f"There is something to plan for, if the pattern is a cause. {evidence}"
        return f"The log shows nothing to plan for, so the ranker alone is served. {evidence}"


@once
def finding_of(dataset: Dataset) -> Finding:
    """The user model of the training sessions against one without the earlier items, on the validation sessions."""
    assert dataset.sessions is not None and isinstance(dataset.validation, SessionCases)
    behaviour, networks = behaviour_of(dataset, dataset.sessions), networks_of(dataset, dataset.sessions)
    taught, held_out = behaviour.examples(), behaviour_of(dataset, dataset.validation.sessions).examples()
    gains, earlier = {}, behaviour.inputs.earlier_columns
    for name in (name for name in networks if name in held_out):
        blind = Ensemble(*taught[name].without_last(earlier))
        errors = _errors(blind, held_out[name].without_last(earlier)), _errors(networks[name], held_out[name])
        gains[name] = _gain(*errors, floor=SMALLEST_LOSS * len(held_out[name].user))
    return Finding(gains, int(dataset.validation.sessions.left.sum()))


def _errors(network: Ensemble, example: Example) -> np.ndarray:
    """Each user's total."""
    outputs = torch.from_numpy(network(example.x, example.offset).mean(0))
    errors = losses(outputs, torch.from_numpy(example.target.astype(np.float32)), example.binary)
    return np.bincount(np.unique(example.user, return_inverse=True)[1], errors.numpy())


def _gain(blind: np.ndarray, full: np.ndarray, floor: float) -> Gain:
    total, saved = max(blind.sum(), floor), blind - full
    error = saved.std(ddof=1) * len(saved) ** 0.5 if len(saved) > 1 else np.inf
    return Gain(float(saved.sum() / total), float(error / total))


def evidence(settings: Env, dataset: Dataset) -> Finding | None:
    """None where some of the users' behaviour is given, and so needs no evidence from the log."""
    return finding_of(dataset) if settings.simulated == ["learned"] else None
