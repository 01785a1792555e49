from types import SimpleNamespace

import numpy as np
import pytest

from rllib_rec.data.events import Events
from rllib_rec.data.popularity import LIKES, Timeline


def count_likes(rating_position):
    """Items 0 and 1 have 3 and 1 liked ratings, then 180 and 20 impressions with click rates of 0.1 and 0.5."""
    items = np.repeat([0, 1, 0, 0, 1, 1], counts := [3, 1, 18, 162, 10, 10])
    liked, positions = np.repeat([1, 1, 1, 0, 1, 0], counts) > 0, np.repeat([rating_position, 1], [4, 200])
    rows = Events(np.array([0, len(items)]), items, liked, position=positions)
    return Timeline(SimpleNamespace(train=rows, items=2, repeats=False), [], False).totals[:2, LIKES]


def test_merged_impressions_count_by_click_rate_and_not_by_exposure():
    # The items have 1.8 and 0.2 times the mean exposure.
    assert count_likes(-1) == pytest.approx([3 + 18 * 1.05 / 1.85, 1 + 10 * 1.05 / 0.25])


def test_a_log_of_impressions_alone_is_counted_as_it_is():
    assert count_likes(1).tolist() == [21, 11]
