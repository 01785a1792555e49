"""Roughly the most memory that a trial holds at once, beside the shared data."""

from importlib.util import find_spec

import numpy as np
import psutil
from ray._private.utils import estimate_available_memory

from rllib_rec.config import Config
from rllib_rec.config.loading import value_of
from rllib_rec.config.sweep import Range
from rllib_rec.data.dataset import Dataset
from rllib_rec.errors import UserError

# Python with torch and RLlib, less the mapped libraries that processes share. torch's CUDA build, which installs the
# `nvidia` packages, takes 0.2 GB more even without a GPU.
PROCESS = 8e8 if find_spec("nvidia") else 6e8
# A transition in replay; a user and item in the sampler; the same in the ranking loss.
TRANSITION, SAMPLED_PAIR, RANKED_PAIR = 600, 20, 12
# The weights, their average, gradient and two moments, then the copies that a checkpoint makes.
WEIGHT_COPIES, REPLAY_COPIES = 8, 4


def trials_that_fit(config: Config, datasets: dict[str, Dataset]) -> int:
    """On this machine. Refuses a search whose largest trial does not fit alone."""
    # Ray's figure knows a container's limit, and psutil's what other containers have left of the host.
    available = min(estimate_available_memory(), psutil.virtual_memory().available)
    needed = sum(process_bytes(config, datasets))
    if needed > available:
        raise UserError(
            f"A trial needs about {needed / 1e9:.1f} GB of memory and has {available / 1e9:.1f} GB: lower env.users, "
            "replay.capacity, ranking.histories, ranking.sample, ddpg.batch_size or model.dim."
        )
    return int(available / needed)


def process_bytes(config: Config, datasets: dict[str, Dataset]) -> list[int]:
    """Of the main process, each runner and each learner, with every searched size at its largest."""

    def most(key: str) -> float:
        values = config.search.get(key, [value_of(config, key)])
        return values.high if isinstance(values, Range) else max(values)

    items = max(dataset.items for dataset in datasets.values())
    likes_each = max(np.count_nonzero(dataset.train.liked) / dataset.users for dataset in datasets.values())
    dim, hidden, batch = most("model.dim"), most("model.hidden"), most("ddpg.batch_size")
    weights = 4 * dim * (2 * items + 8 * hidden)
    ranked = most("ranking.histories") + most("ranking.episodes")
    ranker = RANKED_PAIR * ranked * min(items, most("ranking.sample") + ranked * likes_each)
    activations = 4 * 8 * (ranked * (dim + hidden) + batch * (dim + hidden + most("critic.hidden")))
    learner = WEIGHT_COPIES * weights + ranker + activations
    sampler = weights + SAMPLED_PAIR * most("env.users") * items
    # The batches of a round of updates are drawn together.
    drawn = batch * max(8, most("env.users") / config.ddpg.steps_per_update)
    replay = TRANSITION * (REPLAY_COPIES * most("replay.capacity") + drawn)

    runners, learners = config.resources.runners, config.resources.learners
    main = replay + (weights if runners else sampler) + (WEIGHT_COPIES * weights if learners else learner)
    return [int(PROCESS + size) for size in [main, *[sampler] * runners, *[learner] * learners]]
