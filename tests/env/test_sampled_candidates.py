import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rllib_rec.env.candidates import CatalogueCandidates
from rllib_rec.env.sampled_candidates import SampledCandidates
from tests.support import histories, tiny


def test_every_unwanted_item_has_the_same_chance():
    likes = [[7, 2, 3], [0], [9, 8, 1, 2, 3, 4, 5], list(range(10))]
    candidates = SampledCandidates(4 * 4000, 10)
    candidates.reset(np.arange(candidates.slots), histories(*likes * 4000), np.random.default_rng(0))
    chances = 1 - candidates.flags()[0].reshape(4000, 4, 10).mean(0)
    for found, liked, chance in zip(chances, likes, [3 / 7, 1 / 9, 1, 1], strict=True):
        np.testing.assert_allclose(found, np.where(np.isin(range(10), liked), 1, chance), atol=0.025)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 30))
def test_it_chooses_as_dense_scores_would_while_users_come_and_go(seed, slots, items):
    random = np.random.default_rng(seed)
    sparse, dense = SampledCandidates(slots, items), CatalogueCandidates(slots, items, tiny()[0])
    steps_left = np.zeros(slots, int)
    for step in range(30):
        if len(free := np.flatnonzero(steps_left == 0)):
            likes = histories(*(random.permutation(items)[: random.integers(1, items + 1)] for _ in free))
            steps_left[free] = sparse.reset(free, likes, random)
            flags = dense.flags()
            for kept, new in zip(flags, sparse.flags(), strict=True):
                kept[free] = new[free]
            dense.restore(*flags)
        if step == 15:
            sparse.restore(*dense.flags())
        # Small whole numbers, so that scores are exact and often tie.
        actions, vectors = (torch.from_numpy(random.integers(-2, 3, (rows, 3))).float() for rows in (slots, items))
        chosen = sparse.best_match(actions, vectors)
        np.testing.assert_array_equal(chosen, dense.best_match(actions, vectors))
        np.testing.assert_array_equal(sparse.take(chosen), dense.take(chosen))
        steps_left -= 1
