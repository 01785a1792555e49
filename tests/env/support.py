import dataclasses

import numpy as np
import pyarrow as pa

from rllib_rec.env.candidates import CatalogueCandidates
from rllib_rec.env.episodes import Episodes
from rllib_rec.env.user_models import user_models
from rllib_rec.env.user_models.base import Items
from tests.support import histories, tiny

RANDOM = np.random.default_rng(0)


def with_genres(dataset, genres):
    """Items beyond `genres` each have one of their own."""
    listed = [list(genres[item]) if item < len(genres) else [f"own {item}"] for item in range(dataset.items)]
    return dataclasses.replace(dataset, catalogue=pa.table({"item": dataset.catalogue["item"], "genres": listed}))


def started(changes, likes, history=(), users=1, genres=(), positives=None, **fields):
    """Episodes of `users` users who are all alike."""
    config, dataset = tiny(changes)
    dataset = dataclasses.replace(with_genres(dataset, genres), **fields)
    candidates, slots = CatalogueCandidates(users, dataset.items, config), np.arange(users)
    episodes = Episodes(config, dataset.items, candidates, user_models(config.env, Items(dataset)))
    lengths = candidates.reset(slots, histories(*[history] * users), positives or histories(*[likes] * users))
    episodes.begin(slots, slots, lengths, RANDOM)
    return episodes


def show(episodes, items):
    return [episodes.show(np.full(len(episodes.user), item), RANDOM) for item in items]


def rewards(episodes, items):
    return [step.reward[0] for step, _, _ in show(episodes, items)]
