import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from rllib_rec.data.cases import NO_ITEM
from rllib_rec.policy import best_items, lots
from tests.evaluation.support import Fixed, answers
from tests.support import histories


class Avoids(Fixed):
    """Never puts an item straight after the one before it in the catalogue."""

    plans = True

    def scorer(self, history):
        def scores(feedback):
            before = -2 if feedback.above is None else torch.tensor(feedback.above[:, :1])
            return self.fixed.repeat(len(history), 1) - 100 * (torch.arange(len(self.fixed)) == before + 1)

        return scores


def test_the_history_is_shown_again_only_with_repeats_and_a_rejected_item_never():
    policy, history = Fixed(-np.arange(6)), histories([0, 1], misses=[1])
    feedback = answers(shown=[3, 6], liked=[False, False])
    assert policy.slate(history, feedback, 4).items.tolist() == [[2, 4, 5, NO_ITEM]]
    slate = policy.slate(history, feedback, 9, repeats=True, mask=np.arange(6) == 2)
    assert slate.items.tolist() == [[0, 1, 4, 5, NO_ITEM, NO_ITEM]]
    assert slate.scores.tolist() == [[0, -1, -4, -5, -np.inf, -np.inf]]


def test_a_planner_fills_each_place_knowing_those_above():
    slate = Avoids(-np.arange(6)).slate(histories([], [0, 3, 4]), answers(2), 5)
    assert slate.items.tolist() == [[0, 2, 1, 3, 5], [1, 5, 2, NO_ITEM, NO_ITEM]]


@given(st.integers(1, 900), st.integers(1, 50), st.sampled_from([1, 3, 40, 10**6]), st.integers(0, 9))
def test_the_best_items_equal_a_full_sort(items, k, levels, seed):
    random = np.random.default_rng(seed)
    scores, seeds = random.integers(levels, size=(5, items)).astype(np.float32), random.integers(2**32, size=5)
    scores[random.random(scores.shape) < random.random((5, 1))] = -np.inf
    order = np.lexsort((-lots(seeds[:, None], np.arange(items)), -scores))[:, :k]
    expected = np.where(np.take_along_axis(scores, order, 1) > -np.inf, order, NO_ITEM)
    np.testing.assert_equal(best_items(torch.tensor(scores), k, seeds)[0], expected)
    np.testing.assert_equal(best_items(torch.tensor(scores[2:3]), k, seeds[2:3])[0], expected[2:3])


@pytest.mark.parametrize("place", [0, 4])
def test_ties_favour_no_item(place):
    lists = Fixed(np.zeros(50)).slate(histories(*[[]] * 20_000), answers(20_000), 5).items
    assert chisquare(np.bincount(lists[:, place], minlength=50)).pvalue > 0.001
