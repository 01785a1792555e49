import pandas as pd
import pytest

from rllib_rec.config.data import Data
from rllib_rec.data.likes import liked_rows, require_learnable
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError
from tests.data.support import inspect_data


def rated(ratings):
    return pd.DataFrame({"user": "ann", "item": range(len(ratings)), "rating": ratings})


def clicked(pairs):
    return load_log(Data(), pd.DataFrame(pairs, columns=["user", "item"]))


@pytest.mark.parametrize(
    ("ratings", "like_above", "expected"),
    [
        ([1, 3, 4, 5], None, [0, 0, 1, 1]),
        ([0.5, 3, 3.5, 4], None, [0, 0, 1, 1]),
        ([1, 1, 1, 5], None, [0, 0, 0, 1]),
        ([0, 1, 0], None, [0, 1, 0]),
        ([-1, 0, 1], None, [0, 0, 1]),
        ([1, 1], None, [1, 1]),
        ([True, False], None, [1, 0]),
        (["Yes", "no"], None, [1, 0]),
        ([0, 7, 10], 7, [0, 0, 1]),
        ([0.1, 0.2], 0.1, [0, 1]),
        ([1, 250], "all", [1, 1]),
    ],
)
def test_likes(ratings, like_above, expected):
    assert liked_rows(load_log(Data(), rated(ratings)), like_above).tolist() == expected


@pytest.mark.parametrize(
    ("ratings", "span"),
    [
        ([0, 4, 10], "0 to 10"),
        ([1, 2, 250], "1 to 250"),
        ([1, 2, 3], "1 to 3"),
        ([0.2, 0.9], "0.2 to 0.9"),
        ([-5, 5], "-5 to 5"),
        ([1] * 12 + [2, 2, 2, 3, 4], "1 to 4"),
    ],
)
def test_an_unclear_scale_asks_and_still_inspects(ratings, span):
    with pytest.raises(UserError, match=f"{span}.*data.like_above") as refusal:
        liked_rows(load_log(Data(), rated(ratings)), None)
    row = inspect_data(Data(), rated(ratings))
    assert (row["rows"], row["likes"], row["problem"]) == (len(ratings), None, str(refusal.value))


def test_a_threshold_that_leaves_no_like_is_refused():
    with pytest.raises(UserError, match=r"No rating is above 5.*1 to 5"):
        liked_rows(load_log(Data(), rated([1, 5])), 5)


def test_without_ratings_every_row_is_a_like_and_a_threshold_is_a_mistake():
    log = clicked([("a", "x"), ("b", "y")])
    assert liked_rows(log, None).tolist() == [True, True]
    with pytest.raises(UserError, match="no rating column"):
        liked_rows(log, 7)


def test_a_few_dozen_users_with_several_likes_are_enough():
    frame = pd.DataFrame([(user, (user + step) % 30) for user in range(24) for step in range(4)])
    row = inspect_data(Data(), frame)
    assert (row["likes"], row["problem"]) == (96, None)


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([(user, item) for user in range(900) for item in range(1 if user >= 10 else 4)], "10 of its 900 users"),
        ([(row // 5, row) for row in range(200)], "0 of its 200 items"),
    ],
)
def test_a_sparse_log_is_explained(pairs, cause):
    log = clicked(pairs)
    with pytest.raises(UserError, match=f"too sparse.*{cause}"):
        require_learnable(log, liked_rows(log, None))
