import numpy as np

from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.data.starts import StartSampler
from tests.serving.support import timed_frame


def test_under_a_time_split_an_episode_rewards_only_recent_likes_that_follow_its_history():
    config = load_config({"split.by": "time", "model.dim": 8})
    dataset = prepare(load_log(config.data, timed_frame()), config)
    sampler = StartSampler(dataset, config)
    starts = sampler.draw(500, 0, np.random.default_rng(0))
    history, hidden = sampler.divide(starts)
    rewards = hidden.likes()
    assert len(set(starts.user)) > 100
    assert history.lengths.all() and rewards.lengths.all()
    assert (history.time[history.offsets[1:] - 1] < rewards.time[rewards.offsets[:-1]]).all()
    assert rewards.time.min() >= np.quantile(dataset.train.likes().time, 0.74)
