import numpy as np
import pytest
from scipy.special import expit

from rllib_rec.errors import UserError
from tests.env.support import rewards, show, started


def test_fatigue_matches_a_hand_calculation():
    # z: (0, 0), (0.4, 0), (0.72, 0), then 0.8 z + 0.4 (r, r). Item 1 is a miss and tires all the same.
    r, episodes = 0.5**0.5, started({"env.fatigue": True}, likes=[0, 2, 3, 4], genres=["a", "a", "ab", "a", "c"])
    assert rewards(episodes, range(5)) == pytest.approx([1, 0, 1 - 0.72 * r, 1 - (0.576 + 0.4 * r), 1], abs=1e-6)


@pytest.mark.parametrize(("gap", "leaves"), [(7, True), (8, False)])
def test_a_user_is_bored_by_a_category_that_came_twice_in_the_nine_items_before(gap, leaves):
    episodes = started({"env.boredom": True, "env.steps": 20}, likes=[2], genres=["a", "ab", "ca"])
    *earlier, (step, left, _) = show(episodes, [0, 1, *range(10, 10 + gap), 2])
    assert not any(gone[0] for _, gone, _ in earlier)
    assert (left[0], step.reward[0]) == (leaves, 1)


def test_discovery_matches_a_hand_calculation():
    rates = np.zeros(160)
    rates[:4] = 0.4, 0.3, 0.2, 0.1
    episodes = started({"env.discovery": True}, likes=[0, 2, 3], like_rate=rates)
    first = 6 * (0.7 - 0.2)
    expected = [0.5, 0, expit(0.95 * first), expit(0.95**2 * first - 6 * 0.2)]
    assert rewards(episodes, [2, 1, 0, 3]) == pytest.approx(expected, abs=1e-6)


def test_a_user_leaves_after_enough_misses_in_a_row():
    assert [left[0] for _, left, _ in show(started({"env.patience": 2}, likes=[1]), range(4))] == [0, 0, 0, 1]


class Contrary:
    """Likes what the log does not, and pays the item's id times the halves counted so far."""

    def __init__(self, items):
        self.price = items.table["item"].astype(float).to_numpy()
        assert items.ids.tolist() == items.table["item"].tolist()

    def reset(self, users, random):
        return np.zeros(users, int)

    def step(self, state, step, random):
        return state + 0.5, step._replace(liked=~step.liked, reward=state * self.price[step.item])


def test_a_users_own_model_has_a_memory_and_the_real_ids_and_its_likes_are_observed():
    episodes = started({"env.responses": [f"{__name__}:Contrary"]}, likes=[0])
    assert rewards(episodes, [0, 1, 2]) == [0, 0.5 * 2, 1 * 3]
    assert episodes.feedback().liked[0, :3].tolist() == [True, True, False]


class Forgetful(Contrary):
    def reset(self, users, random):
        return None


def test_a_state_that_is_no_array_is_named():
    with pytest.raises(UserError, match="Forgetful gave a state"):
        started({"env.responses": [f"{__name__}:Forgetful"]}, likes=[0])
