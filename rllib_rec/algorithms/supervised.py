"""The ranker alone."""

import numpy as np
from torch import Tensor

from rllib_rec.algorithms.method import Losses, Method
from rllib_rec.algorithms.returns import Columns
from rllib_rec.config import Config
from rllib_rec.errors import UserError
from rllib_rec.models.action_space import ActionSpace, View
from rllib_rec.models.actors import Actor


class NoActor(Actor):
    def __init__(self, space: ActionSpace, config: Config) -> None:
        super().__init__(space, config)
        if space.ranker is None:
            raise UserError("algorithm=supervised trains the ranker, and the classic model has none.")

    def scores(self, view: View, state: Tensor) -> Tensor:
        assert view.base is not None
        return view.base.clone()


class Supervised(Method):
    """It plays no episode."""

    actor_class = NoActor
    sections = ()
    rollout_length = 0

    def update(self, rollout: Columns, steps: range, random: np.random.Generator) -> tuple[int, Losses]:
        return 0, {}
