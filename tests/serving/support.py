"""Small models, trained without Ray."""

from functools import cache

import numpy as np
import pandas as pd
import torch

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import settled
from rllib_rec.serving.recommender import Recommender
from tests.support import TINY, ratings_frame

GENRES = ("Drama", "Comedy", "Horror", "Western")


def items_frame():
    ids = range(1, TINY["data.synthetic.items"] + 1)
    return pd.DataFrame([{"item": n, "title": f"Film {n}", "genres": GENRES[n % 4], "price": n % 40} for n in ids])


def timed_frame():
    frame = ratings_frame()
    return frame.assign(time=1.7e9 + 60 * np.random.default_rng(0).permutation(len(frame)))


@cache
def trained(plans=False, repeats=False, dim=16, session_repeats=None):
    """A config, an agent that knows every row, and their log. The actor that plans has random weights."""
    changes = {"data.items": items_frame(), "data.repeats": repeats, "split.by": "time", "model.dim": dim}
    changes["data.session_repeats"] = session_repeats
    config = load_config(TINY, changes | ({"env.fatigue": True} if plans else {"algorithm": "supervised"}))
    frame = timed_frame()
    if repeats:
        frame = pd.concat([frame, frame[::2].assign(time=frame["time"][::2].to_numpy()[::-1] + 30)])
    log = load_log(config.data, frame)
    config = settled(config, log)
    loop = LocalLoop(config, prepare(log, config, "test"))
    loop.iterate()
    agent = loop.trainer.served.requires_grad_(False)
    if plans:
        agent.actor.network[-1].weight.normal_(generator=torch.Generator().manual_seed(0))
        agent.acting.fill_(True)
    return config, agent, log


def recommender(**kind):
    return Recommender(*trained(**kind))
