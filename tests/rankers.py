"""Made-up logs with one known pattern each, and rankers trained on them."""

import numpy as np
import pyarrow as pa
import torch

from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.arrays import sums_of
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.log import Log
from rllib_rec.data.split import settled
from rllib_rec.models.encoders.base import Encoder, Session
from rllib_rec.models.ranker import Ranker

SMALL = {
    "data.source": "made-up.csv",
    "split.by": "random",
    "model.dim": 8,
    "model.hidden": 16,
    "ranking.histories": 32,
    "ranking.episodes": 16,
    "ranking.updates": 30,
    "ranking.lr": 0.02,
    "ranking.weight_decay": 0.1,
}
CLUB = 15


class MeanOfLikes(Encoder):
    def forward(self, history, session, vectors):
        likes, found = history.likes(), session.likes()
        count = torch.tensor(likes.lengths + found.lengths, device=vectors.device)[:, None]
        return (sums_of(vectors, likes) + sums_of(vectors, found)) / (count + 1)


def log_of(rows, items, **columns):
    """`rows` are (user, time, item), and all are likes."""
    user, time, item = np.array(sorted(rows)).T
    ids = [pa.array(map(str, range(int(count)))) for count in (user.max() + 1, items)]
    catalogue = pa.table({"item": ids[1], "listed": np.ones(items, bool), **columns})
    return Log(pa.table({"user": ids[0]}), catalogue, user.astype(np.int32), item.astype(np.int32), time=1.0 * time)


def clubs(without=()):
    """Each user likes 8 of the CLUB items of one of four clubs, which are also the items' genres."""
    random = np.random.default_rng(0)
    rows = [
        (user, random.random(), user % 4 * CLUB + item) for user in range(160) for item in random.permutation(CLUB)[:8]
    ]
    genres = [[f"club {item // CLUB}"] for item in range(4 * CLUB)]
    return log_of([row for row in rows if row[2] not in without], 4 * CLUB, genres=genres)


def training(log, settings=None):
    config = settled(load_config(SMALL, settings), log)
    dataset = prepare(log, config)
    ranker = Ranker(config, Ranker.shape_of(dataset, config))
    ranker.start_from(dataset)
    return RankerTraining(ranker, dataset, config)


def trained(log, settings=None, iterations=2):
    run = training(log, settings)
    for _ in range(iterations):
        run.iterate()
    return run


def scores(ranker, history, answers=None):
    """`answers` has each user's (item, liked), newest first."""
    answers = np.array(answers or [[]] * len(history), int).reshape(len(history), -1, 2 if answers else 1)
    return ranker.scorer(history)(Session(answers[:, :, 0], answers[:, :, -1] > 0, None, None)).numpy()
