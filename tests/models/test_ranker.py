from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.algorithms.ranking_update import started_from, updated, with_items
from rllib_rec.config.loading import with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.events import Events
from rllib_rec.errors import UserError
from rllib_rec.models.pairs import SOURCES, Neighbours, own_pairs
from rllib_rec.models.posterior import Posterior
from tests.rankers import CLUB, clubs, log_of, scores, trained
from tests.support import histories

NOBODY = Events.empty(1)


@pytest.fixture(scope="module")
def run():
    return trained(clubs(without=(3, 18)), {"split.by": "last", "model.neighbours": 4 * CLUB})


def fashions():
    """An item is liked for a tenth of the log after its release. Early items get twice as many likes."""
    random = np.random.default_rng(0)
    times = np.concatenate([random.random(1500), random.random(700) / 2])
    return log_of([(random.integers(400), time, int(50 * time + 5 * random.random())) for time in times], 56)


def test_the_first_answers_count():
    ranker = trained(clubs(), {"ranking.updates": 120}, iterations=1).ranker
    answers = [[(0, True), (1, True)], [(0, False), (1, False)], [(20, False), (21, False)]]
    liked, *missed = scores(ranker, Events.empty(3), answers).reshape(3, 4, CLUB).mean(2)
    assert liked[0] > liked[1:].max() + 2 and np.argmin(missed, 1).tolist() == [0, 1]


def test_padding_and_other_users_change_no_score(run):
    padding = (run.ranker.items, False)
    alone = scores(run.ranker, histories([1, 2]), [[(5, True)]])
    among = scores(
        run.ranker, histories([], [1, 2], [40]), [[(7, False), (8, True)], [(5, True), padding], [padding] * 2]
    )
    np.testing.assert_allclose(among[1:2], alone, atol=1e-4)


def test_an_item_without_rows_is_ranked_by_its_features():
    run = trained(clubs(without=(3, 18)), {"ranking.updates": 60}, iterations=1)
    first, second = scores(run.ranker, histories([0, 1, 2], [15, 16, 17]))
    assert first[3] > first[18] + 1 and second[18] > second[3] + 1


def test_an_added_item_scores_as_its_listed_twin_and_moves_no_other(run):
    grown = with_items(run.ranker, pa.table({"item": ["new"], "genres": [["club 1"]]}))
    before, after = (scores(ranker, histories([15, 16], [0])) for ranker in (run.ranker, grown))
    np.testing.assert_allclose(after, np.column_stack([before, before[:, 18]]), atol=1e-4)


def test_weights_follow_their_ids_into_a_reordered_catalogue(run):
    log, order = clubs(without=(3, 18)), np.random.default_rng(0).permutation(4 * CLUB)
    place = np.argsort(order).astype(np.int32)
    config = run.config
    reordered = prepare(replace(log, items=log.items.take(order), item=place[log.item]), config)
    reordered = replace(reordered, components=-run.dataset.components[order, ::-1])
    moved = started_from(run.ranker, run.dataset.catalogue["item"], reordered, config)
    before = scores(run.ranker, histories([0, 1]), [[(2, True), (20, False)]])
    after = scores(moved, histories(place[[0, 1]]), [[(place[2], True), (place[20], False)]])
    np.testing.assert_allclose(after[:, place], before, atol=0.01)


def test_an_update_learns_a_new_category_and_refuses_another_shape(run):
    log = clubs()
    genres = [["fresh"] if item % CLUB == 3 else each for item, each in enumerate(log.items["genres"].to_pylist())]
    dataset = prepare(
        replace(log, items=log.items.drop_columns("genres").append_column("genres", [genres])), run.config
    )
    ids = run.dataset.catalogue["item"]
    fine_tuning = RankerTraining(started_from(run.ranker, ids, dataset, run.config), dataset, run.config)
    fine_tuning.train(12)
    ranker = fine_tuning.average
    assert ranker.shape["features"] == 5 and ranker.item_vectors.of_features[4].abs().sum() > 0
    assert scores(ranker, histories([3]))[0].argmax() < CLUB
    with pytest.raises(UserError, match=r"model\.hidden=16"):
        updated(run.ranker, ids, dataset, with_values(run.config, {"model.hidden": 4}))


@pytest.mark.parametrize("seed", [0, 1, 6])
def test_what_is_popular_now_comes_first_and_an_update_moves_it_on(seed):
    log = fashions()
    run = trained(log, {"split.by": "time", "data.repeats": False, "seed": seed})
    later = prepare(log, run.config, "validation")
    for ranker, dataset in (
        (run.ranker, run.dataset),
        (updated(run.ranker, log.items["item"], later, run.config), later),
    ):
        assert -1 <= scores(ranker, NOBODY).argmax() - 50 * dataset.train.time.max() <= 5
        assert dataset.like_rate.argmax() < 30
        # Scores are log-probabilities, so a diverged ranker shows in their range.
        assert np.ptp(scores(ranker, NOBODY)) < 30


def test_rows_after_the_cut_change_no_weight():
    log = fashions()
    changed = replace(log, item=np.where(log.time > np.quantile(log.time, 0.91), 0, log.item).astype(np.int32))
    states = [trained(each, {"split.by": "time", "ranking.updates": 3}).state() for each in (log, changed)]
    np.testing.assert_equal(*states)


def test_with_repeats_a_users_own_staples_come_first():
    random = np.random.default_rng(0)
    staples = random.integers(300, size=(100, 3))
    rows = [(user, random.random(), item) for user in range(100) for item in [*staples[user]] * 6]
    rows += [(user, random.random(), item) for user in range(100) for item in random.integers(300, size=8)]
    run = trained(log_of(rows, 300), {"split.by": "time", "model.dim": 2, "ranking.sample": 64})
    top = np.argsort(-scores(run.ranker, run.dataset.train))[:, :3]
    assert (top[:, :, None] == staples[:, None]).any(2).mean() > 0.85


def test_the_usual_next_item_comes_first_where_vectors_are_too_small_to_say():
    following = np.random.default_rng(0).permutation(200)
    rows = [(user, step, following[(user + step) % 200]) for user in range(600) for step in range(6)]
    run = trained(log_of(rows, 200), {"split.by": "last", "model.dim": 1})
    found = scores(run.ranker, histories(*following[:, None]))
    assert (found.argmax(1) == np.roll(following, -1)).mean() > 0.9


@pytest.mark.parametrize("answers", [5, 40])
def test_the_posterior_is_a_ridge_regression(answers):
    random, posterior = np.random.default_rng(0), Posterior(50)
    posterior.components[:-1], posterior.rate[:-1] = torch.tensor(random.normal(size=(50, 32))), 0.3
    shown, liked = random.permutation(50)[:answers], random.random(answers) < 0.5
    factors = posterior.components.numpy()[shown]
    expected = np.linalg.solve(factors.T @ factors + np.eye(32), factors.T @ (liked - 0.3))
    np.testing.assert_allclose(
        posterior(np.append(shown, 50)[None], np.append(liked, False)[None])[0], expected, atol=1e-4
    )


def test_neighbours_by_hand():
    table = Neighbours(4, 2).count(histories([0, 1, 2], [0, 1], [3, 0]))
    # After item 0, item 1 came twice and item 2 once at a distance; item 3, once before it, is the weakest.
    assert table.items[0].tolist() == [1, 2]
    np.testing.assert_allclose(table.counts[0, :, :2], [[2, 0], [0.6, 0]])
    pairs = table.pairs(np.array([[1, 0] + [4] * (SOURCES - 2)]), np.arange(5), 4)
    after_last, _, _, after_any = np.expm1(pairs.inputs[pairs.column.tolist().index(2)][:4]) / 3
    assert (after_last, after_any) == pytest.approx((1, 1 + 0.6 * 0.6))


def test_own_pairs_by_hand():
    pairs = own_pairs(
        histories([2, 1, 2, 0], [2], misses=[1]), np.array([0.02, 0.02, 0.01, 0, 0]), np.array([2, 1, 0]), 2
    )
    found = {(user, column): np.expm1(row[:3]) / 3 for user, column, row in zip(*pairs, strict=True)}
    np.testing.assert_allclose(
        [found.pop(cell) for cell in ((0, 0), (0, 1), (1, 0))], [[2, 0, 0.75], [0, 1, 0], [1, 0, 1]], 1e-5
    )
    assert not found


def test_a_new_item_of_a_users_rare_brand_comes_first_where_vectors_are_too_small_to_say():
    random = np.random.default_rng(0)
    rows = [
        (user, random.random(), 6 * (user % 50) + item) for user in range(200) for item in random.permutation(6)[:4]
    ]
    log = log_of(rows, 300, brand=[f"brand {item // 6}" for item in range(300)])
    ranker = trained(log, {"model.dim": 1}).ranker
    grown = with_items(
        ranker, pa.table({"item": [f"new {brand}" for brand in range(50)], "brand": log.items["brand"][::6]})
    )
    found = scores(grown, histories(*np.arange(0, 300, 6)[:, None]))
    assert (found[:, 300:].argmax(1) == np.arange(50)).mean() > 0.95
