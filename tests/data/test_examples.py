import numpy as np
import pytest

from rllib_rec.data.popularity import MOMENTS, Timeline
from tests.rankers import clubs, training


def pairs(rows):
    return set(zip(rows.owner.tolist(), rows.item.tolist(), strict=True))


@pytest.mark.parametrize("by", ["time", "last", "random"])
def test_nothing_that_the_ranker_reads_holds_a_hidden_row(by):
    sampler, random = training(clubs(), {"split.by": by}).loss.examples, np.random.default_rng(0)
    for _ in range(20):
        history, shown, liked, hidden, cut, fold = sampler.draw(True, random)
        asked = {(user, item) for user, items in enumerate(shown.tolist()) for item in items}
        assert len(hidden.item) and not pairs(hidden) & (pairs(history) | asked) and not asked & pairs(history)
        # Times are unique in this log, so they name rows.
        assert not np.isin(hidden.time, sampler.outside(fold).time).any()
        assert not liked[shown == sampler.items].any()
        if by == "last":
            latest = np.append(0, history.time)[history.offsets[1:]] * (history.lengths > 0)
            assert (hidden.time > latest[hidden.owner]).all()
        if by == "time":
            counted = sampler.timeline.counts(np.arange(sampler.items), cut)[:, 1].sum()
            assert counted <= (sampler.rows.time < hidden.time.min()).sum()


def test_counts_at_a_cut_are_the_decayed_likes_before_it():
    dataset = training(clubs(), {"split.by": "time"}).dataset
    rows, counts = dataset.train, Timeline(dataset, [0.1], timed=True).counts(np.arange(dataset.items), MOMENTS // 2)
    age = 0.5 - np.argsort(np.argsort(rows.time)) / len(rows.time)
    assert np.abs(counts[:, 1] - np.bincount(rows.item, age > 0)).sum() <= 2
    assert (
        np.abs(counts[:, 4] - np.bincount(rows.item, (age > 0) * 0.5 ** (age / 0.1))).sum() < 0.03 * counts[:, 4].sum()
    )
