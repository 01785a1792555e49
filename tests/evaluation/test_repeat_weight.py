import numpy as np
import pandas as pd
import pytest

from rllib_rec.evaluation.baselines.repeat_weight import RepeatWeightedPolicy
from rllib_rec.evaluation.bench import baseline_table
from tests.data.test_robust_split import load_frame, make_clustered_frame
from tests.evaluation.support import Fixed, answers
from tests.support import histories


@pytest.mark.parametrize(("weight", "expected"), [(0.5, [2.997, 4, -2, 1.997]), (0, [-2.012, 4, -2, -2.012])])
def test_own_items_move_towards_a_floor_below_the_lowest_score(weight, expected):
    # Item 0 is in the history twice, item 3 in the feedback, and index 5 is padding. The floor is -2 - 12 / 1000.
    policy = RepeatWeightedPolicy(Fixed([8, 4, -2, 6, -np.inf]), weight)
    scores = policy.scores(histories([0, 4, 0]), answers(1, [3, 5], [True, False]))
    np.testing.assert_allclose(scores[0], [*expected, -np.inf], atol=4e-3)


def test_allowing_repeats_costs_no_baseline_anything_on_a_log_without_them():
    names = ["popularity", "trending", "transitions", "ease", "blend"]
    without, with_repeats = (
        baseline_table(*load_frame(make_clustered_frame(), {"data.repeats": repeats}), "validation", names)
        for repeats in (False, True)
    )
    assert (with_repeats["full_ndcg_at_10"] > without["full_ndcg_at_10"] - 0.02).all()
    assert not without["note"].str.contains("repeat_weight").any()


def test_own_items_keep_their_scores_where_users_repeat_them():
    frame = make_clustered_frame()
    frame = pd.concat([frame, frame.assign(timestamp=frame.timestamp + 800)])
    table = baseline_table(*load_frame(frame, {"data.repeats": True}), "validation", ["popularity", "ease"])
    assert table["note"].str.endswith("repeat_weight=1").all()
