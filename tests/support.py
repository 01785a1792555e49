"""Small inputs and helpers that several test files share."""

import time
from contextlib import contextmanager
from functools import cache

import numpy as np
import pandas as pd

from rllib_rec.config.loading import Preset, load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.events import Events
from rllib_rec.data.sources import load_log
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.run import Run
from rllib_rec.sweep.plan import complete_plan

# As a preset, it may hold keys that a test's own settings leave without effect.
TINY = Preset(
    {
        "data.synthetic.users": 150,
        "data.synthetic.items": 160,
        "data.synthetic.rows": 4500,
        "env.users": 32,
        "env.steps": 10,
        "model.dim": 16,
        "model.hidden": 32,
        "critic.hidden": 16,
        "ddpg.batch_size": 32,
        "ddpg.steps_per_update": 32,
        "ranking.lr": 0.01,
        "ddpg.tau": 0.1,
        "ddpg.trust_penalty": 10,
        "ddpg.actor_speed": 0.5,
        "ranking.histories": 32,
        "ranking.episodes": 8,
        "replay.capacity": 500,
        "critic.explaining_updates": 10,
        "train.iterations": 2,
        "train.steps_per_iteration": 640,
        "train.plays": "always",
    }
)
CLASSIC = {"model.encoder": "drr", "env.candidates": "sample", "replay.alpha": 0.6, "model.serve": "online"}
CLASSIC |= {"ddpg.n_step": 1}


def tiny(changes=None):
    """A small config and its dataset."""
    config = load_config(TINY, changes)
    return config, _dataset(config.model_dump_json())


@cache
def _dataset(config_json):
    from rllib_rec.config import Config

    config = Config.model_validate_json(config_json)
    return prepare(load_log(config.data), config)


@contextmanager
def algorithm(config, dataset):
    from rllib_rec.sweep.trainable import build_algorithm

    built = build_algorithm(config, dataset)
    try:
        yield built
    finally:
        built.stop()


def histories(*users, misses=()):
    """One list of items a user; all are likes but those in `misses`."""
    item = np.array([item for items in users for item in items], np.int32)
    return Events(np.cumsum([0, *map(len, users)]), item, ~np.isin(item, misses))


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def ratings_frame():
    """The tiny log as a user would bring it."""
    log = load_log(load_config(TINY).data)
    users, items = log.users["user"].take(log.user), log.items["item"].take(log.item)
    return pd.DataFrame({"user": users.to_pylist(), "item": items.to_pylist(), "rating": log.rating})


def recorded_run(folder, changes, scores):
    """A run folder without any training. `scores` has each planned trial's HR@10 by iteration."""
    config = load_config(TINY, changes)
    run = Run.create(Folder.at(folder), config, load_log(config.data))
    complete_plan(run)
    for trial, curve in zip(run.trials(), scores, strict=False):
        record(trial, curve)
    return run


def record(trial, curve):
    for score in curve:
        row = {"iteration": len(trial.history) + 1, "hr_at_10": score, "time": time.time(), "values": trial.planned}
        trial.commit(row, "hr_at_10")
