import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rllib_rec.arrays import log_, product, top_k


@given(st.integers(1, 5000), st.integers(1, 60), st.sampled_from([0, 0.5, 0.999]), st.integers(0, 99))
def test_top_k_agrees_with_a_full_sort(columns, k, barred_share, seed):
    random = np.random.default_rng(seed)
    scores = random.integers(0, 500, (4, columns)).astype(np.float32)
    scores[random.random(scores.shape) < barred_share] = -np.inf
    top = top_k(torch.tensor(scores), k).numpy()
    np.testing.assert_array_equal(np.take_along_axis(scores, top, 1), -np.sort(-scores)[:, :k])
    assert all(len(set(row)) == len(row) for row in top)


def test_gradients_flow_through_the_numpy_shortcuts():
    left, right = torch.tensor([[1.0, 2]], requires_grad=True), torch.tensor([[3.0], [4]], requires_grad=True)
    log_(product(left, right)).backward()
    torch.testing.assert_close(left.grad, torch.tensor([[3.0, 4]]) / 11)
    torch.testing.assert_close(right.grad, torch.tensor([[1.0], [2]]) / 11)
