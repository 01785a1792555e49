from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from rllib_rec.config.evaluation import Split
from rllib_rec.config.loading import load_config
from rllib_rec.data.cases import NO_ITEM, sample_negatives
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.factors import principal_components
from rllib_rec.data.likes import logged_events
from rllib_rec.data.log import latest_of_pairs
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import TEST, TRAIN, Partition, assign_parts, settled
from rllib_rec.errors import UserError
from tests.support import histories, tiny


def pairs(rows, users=None):
    owner = rows.owner if users is None else users[rows.owner]
    return set(zip(owner.tolist(), rows.item.tolist(), strict=True))


def logged(rows, **changes):
    """From `user item rating` triples, one for each moment."""
    frame = pd.DataFrame(map(list, rows.split()), columns=["user", "item", "rating"]).astype({"rating": int})
    config = load_config({"data.source": "DataFrame"}, changes)
    return load_log(config.data, frame.assign(timestamp=range(len(frame)))), config


def spelled(known, rows, users):
    """Each user's items as the log spells them."""
    names = np.array([*known.log.users["user"].to_pylist(), "new"])[users]
    items = np.array([*known.log.items["item"].take(known.order).to_pylist(), "?"])[rows.item]
    return {name: "".join(items[rows.owner == place]) for place, name in enumerate(names)}


def test_random_and_user_splits_have_the_stated_shares():
    rows = histories(*[range(10)] * 100)
    assert np.bincount(assign_parts(rows, Split(by="random"))).tolist() == [720, 80, 200]
    assert np.bincount(assign_parts(rows, Split(by="random", test="mine.csv"))).tolist() == [900, 100]
    by_user = assign_parts(rows, Split(by="users")).reshape(100, 10)
    assert (by_user == by_user[:, :1]).all()
    assert np.bincount(by_user[:, 0]).tolist() == [72, 8, 20]


def test_last_holds_out_the_last_two_likes_and_everything_after_them():
    known = Partition(*logged("Aa5 Ab1 Ac5 Ad5 Ae1 Af5 Ag1 Ba5 Bc5", **{"split.by": "last"}), "train")
    assert known.parts.tolist() == [0, 0, 0, 1, 1, 2, 2, 0, 0]
    for part, history, positive in [("validation", "abc", "d"), ("test", "abcde", "f")]:
        cases = known.cases(part)
        assert spelled(known, cases.history, cases.users) == {"A": history}
        assert spelled(known, cases.positives, cases.users) == {"A": positive}


def test_time_holds_out_the_last_two_tenths_and_keeps_a_basket_whole():
    rows = replace(histories(range(20), range(20)), time=np.tile(np.arange(20.0), 2))
    assert assign_parts(rows, Split(by="time")).tolist() == [*[0] * 16, 1, 1, 2, 2] * 2
    baskets = replace(rows, time=rows.time.clip(max=17))
    assert assign_parts(baskets, Split(by="time")).tolist() == [*[0] * 15, 1, 1, 2, 2, 2] * 2


# 32 training rows, 4 validation rows and 4 test rows. User N and item a arrive in the test, and item b just before.
PAST = " ".join(f"{user}{item}5" for user in "CDEFGH" for item in "vwxyz") + " Ax5 Ay1 "
FUTURE = "Ab5 Ax1 Bz5 Bz5 " + "Aa5 Ax5 Nz5 Bz5"


@pytest.mark.parametrize(
    ("repeats", "history", "positives"),
    [
        (False, {"A": "ybx", "N": ""}, {"A": "a", "N": "z"}),
        (True, {"A": "xybx", "B": "zz", "N": ""}, {"A": "ax", "B": "z", "N": "z"}),
    ],
)
def test_the_future_is_asked_of_all_that_came_before(repeats, history, positives):
    log, config = logged(PAST + FUTURE, **{"data.repeats": repeats})
    known, test = Partition(log, config, "validation"), prepare_test_cases(log, config)
    assert spelled(known, test.history, test.users) == history
    assert spelled(known, test.positives, test.users) == positives
    assert (test.positives.item >= known.items).sum() == 1
    assert max(test.negatives.max(), test.episode_positives.item.max()) < known.items


def test_a_catalogue_holds_what_is_known_so_far():
    log, config = logged(PAST + FUTURE, **{"env.min_likes": 2})

    def catalogue(log, through):
        return "".join(prepare(log, config, through).catalogue["item"].to_pylist())

    assert [catalogue(log, part) for part in ("train", "validation", "test")] == ["vwxyz", "vwxyzb", "abvwxyz"]
    listed = replace(log, items=log.items.append_column("listed", pa.array([True] + [False] * 6)))
    assert catalogue(listed, "train") == "avwxyz"
    assert 0 not in prepare(listed, config).validation.negatives


def test_with_repeats_a_like_rate_is_still_a_share_of_users():
    log, config = logged("Cv5 " * 20 + PAST + FUTURE, **{"env.min_likes": 2})
    dataset = prepare(log, config)
    assert dataset.repeats
    assert dataset.like_rate[0] == pytest.approx(6 / np.count_nonzero(dataset.train.likes().lengths))
    assert dataset.train.time is not None


def test_repeats_after_the_cut_do_not_decide_whether_there_are_any():
    # 36% of all likes are repeats, and 20% of the training likes.
    log, config = logged(PAST.replace("Ay1", "Ay5") + "Cv5 " * 18)
    assert not any(Partition(log, config, part).repeats for part in ("train", "validation", "test"))


def scrambled(log, rows):
    """These rows become likes and dislikes of a few old items and of new ones that come first in the catalogue."""
    random = np.random.default_rng(0)
    new = pa.table({"item": ["a", "b"]})
    return replace(
        log,
        items=pa.concat_tables([new, log.items], promote_options="default").select(log.items.column_names),
        item=np.where(rows, random.integers(4, size=len(rows)), log.item + 2).astype(np.int32),
        rating=np.where(rows, random.choice([1, 5, 5, 5], len(rows)), log.rating).astype(np.float32),
    )


@pytest.mark.parametrize(("through", "first_changed"), [("train", TEST), ("validation", TEST), ("train", TRAIN + 1)])
def test_rows_after_the_cut_shape_nothing_before_it(through, first_changed):
    config, _ = tiny({"split.by": "time"})
    log = load_log(config.data)
    later = assign_parts(logged_events(log, config.data), config.split) >= first_changed
    before, after = (asdict(prepare(each, config, through)) for each in (log, scrambled(log, later)))
    assert before.pop("catalogue").equals(after.pop("catalogue"))
    for fields in (before, after) if first_changed < TEST else ():
        del fields["validation"], fields["tracked_case"]
    np.testing.assert_equal(before, after)


@pytest.mark.parametrize("by", ["random", "users"])
def test_test_likes_do_not_shape_the_validation_negatives(by):
    config, dataset = tiny({"split.by": by})
    log = load_log(config.data)
    flipped = replace(log, rating=np.where(Partition(log, config, "train").parts == TEST, 6 - log.rating, log.rating))
    np.testing.assert_equal(asdict(prepare(flipped, config).validation), asdict(dataset.validation))


@pytest.mark.parametrize("by", ["random", "last", "users", "time"])
def test_parts_are_disjoint_and_the_test_knows_the_validation_rows(by):
    config, _ = tiny({"split.by": by})
    known = Partition(load_log(config.data), config, "train")
    validation, test = known.cases("validation"), known.cases("test")
    held_out = [pairs(cases.positives, cases.users) for cases in (validation, test)]
    assert not held_out[0] & held_out[1]
    assert {pair for pair in held_out[0] if pair[0] in test.users} <= pairs(test.history, test.users)
    for cases, positives in zip((validation, test), held_out, strict=True):
        history = pairs(cases.history, cases.users)
        assert not positives & (pairs(known.rows) | history)
        for user, negatives in zip(cases.users[cases.positives.owner], cases.negatives, strict=True):
            assert not {(user, item) for item in negatives} & (positives | history)
    if by == "users":
        assert not known.rows.lengths[test.users].any()
        assert not len(test.episode_history.item)


@pytest.mark.parametrize("by", ["time", "random", "last", "users"])
def test_a_test_file_is_asked_of_the_whole_log(by, tmp_path):
    (tmp_path / "test.csv").write_text("user,item\nA,v\nA,x\nA,q\nZ,w\n")
    log, config = logged(PAST + FUTURE, **{"split.by": by, "split.test": str(tmp_path / "test.csv")})
    known, test = Partition(log, config, "validation"), prepare_test_cases(log, config)
    assert spelled(known, test.history, test.users) == {"A": "ybax", "new": ""}
    assert spelled(known, test.positives, test.users) == {"A": "v?", "new": "w"}
    assert len(known.rows.item) == len(Partition(log, config, "test").rows.item)


def test_a_log_with_times_is_split_by_them_unless_the_user_says_otherwise():
    def chosen(log, config):
        config = settled(config, log)
        return config.split.by, config.sweep.objective

    log, config = logged(PAST)
    assert chosen(log, config) == ("time", "full_ndcg_at_10")
    assert chosen(*logged(PAST, **{"sweep.objective": "hr_at_10"})) == ("time", "hr_at_10")
    assert chosen(replace(log, time=None), config) == chosen(log, load_config()) == ("random", "hr_at_10")
    with pytest.raises(UserError, match="needs times"):
        chosen(replace(log, time=None), load_config(config, {"split.by": "time"}))
    with pytest.raises(UserError, match="test cannot be read"):
        chosen(log, load_config(config, {"split.test": "absent.csv"}))
    with pytest.raises(UserError, match="more distinct times"):
        prepare(replace(log, time=log.time * 0), config)


@given(st.integers(2, 400), st.floats(0, 1), st.integers(0, 9))
def test_negatives_are_distinct_and_as_many_as_possible(items, liked_share, seed):
    random = np.random.default_rng(seed)
    liked, candidates = random.permutation(items)[: int(liked_share * items)], random.random(items) < 0.9
    allowed = set(np.flatnonzero(candidates)) - set(liked)
    for row in sample_negatives(candidates, [histories(liked), histories(liked[:2])], np.zeros(3, int), random):
        drawn = row[row != NO_ITEM]
        assert len(set(drawn) & allowed) == len(drawn) == min(99, len(allowed))


def test_negatives_are_uniform():
    negatives = sample_negatives(np.ones(302, bool), [histories([0, 7])], np.zeros(3000, int), np.random.default_rng(0))
    assert chisquare(np.delete(np.bincount(negatives.ravel()), [0, 7])).pvalue > 0.01


@pytest.mark.parametrize("shape", [(200, 120), (40, 300), (300, 20)])
def test_components_equal_a_dense_decomposition(shape):
    random = np.random.default_rng(0)
    dense = (random.random(shape) < random.random(shape[1]) * 0.4) | (np.arange(shape[1]) == 0)
    _, values, right = np.linalg.svd(dense - dense.mean(0), full_matrices=False)
    expected = right[:32].T * values[:32] / np.sqrt(shape[0])
    found = principal_components(histories(*map(np.flatnonzero, dense)).matrix(shape[1]))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-3)


@pytest.mark.parametrize("block_rows", [1, 7, 1000])
def test_the_latest_preferred_row_of_each_pair_is_found_in_blocks_of_any_size(block_rows, monkeypatch):
    monkeypatch.setattr("rllib_rec.data.log.BLOCK_ROWS", block_rows)
    random = np.random.default_rng(0)
    user, item, liked = np.sort(random.integers(60, size=300)), random.integers(12, size=300), random.random(300) < 0.5
    frame = pd.DataFrame({"user": user, "item": item, "liked": liked}).sort_values("liked", kind="stable")
    expected = frame.drop_duplicates(["user", "item"], keep="last").index
    assert np.flatnonzero(latest_of_pairs(user, item, liked)).tolist() == sorted(expected)
