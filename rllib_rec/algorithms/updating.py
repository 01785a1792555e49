"""Carry a trained agent over to a newer log, with more rows, users and items."""

import numpy as np
import pyarrow as pa

from rllib_rec.algorithms.agent import Agent, arrays_of, load_arrays
from rllib_rec.algorithms.explainer_training import ExplainerTraining
from rllib_rec.algorithms.ranking_update import updated
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError

EXPLAINER_ROUNDS = 3


def up_to_date(agent: Agent, item_ids: pa.ChunkedArray, dataset: Dataset, config: Config) -> Agent:
    """The ranker learns from the newer rows. The actor stays as it is."""
    if agent.ranker is None:
        raise UserError("Only a model with a ranker of this release can go on to a newer log: train afresh.")
    ranker = updated(agent.ranker, item_ids, dataset, config)
    inherited = {"ranker": ranker.shape, "session_repeats": agent.session_repeats}
    new = Agent(config, Agent.shape_of(dataset, config) | inherited)
    new.space.table.start_from(dataset)
    new.start_explainer(dataset, config)
    assert new.ranker is not None
    new.ranker.load_state_dict(ranker.state_dict())
    carry_actor(agent, new, Vocabulary(item_ids).indices(dataset.catalogue["item"]))
    new.acting.copy_(agent.acting)
    if new.explainer:
        # Afresh, as the genres that it predicts may have changed.
        training, random = ExplainerTraining(new, new.explainer, dataset, config), np.random.default_rng(config.seed)
        for _ in range(EXPLAINER_ROUNDS):
            training.update(random)
    return new.requires_grad_(False)


def carry_actor(old: Agent, new: Agent, rows: np.ndarray) -> None:
    """The actor weighs signals, which mean the same in any catalogue. Item `i` was item `rows[i]`."""
    new.actor.load_state_dict(old.actor.state_dict())
    if new.space.response and old.space.response:
        weights = arrays_of(old.space.response)
        # A new item has row -1, which the padding makes a row of zeros.
        load_arrays(new.space.response, weights | {"by_item": np.pad(weights["by_item"], ((0, 1), (0, 0)))[rows]})
