import dataclasses

import numpy as np
import pytest
import torch

from rllib_rec.data.categories import categories, novelty
from rllib_rec.env.features import StepFeatures
from rllib_rec.env.training import training_episodes
from tests.env.support import RANDOM, rewards, show, started
from tests.support import CLASSIC, histories, tiny


def test_the_best_item_that_is_neither_shown_nor_in_the_history_is_shown():
    episodes, vectors = started({}, likes=[0, 3], history=[1]), -torch.arange(160.0)[:, None]
    steps = [episodes.show(episodes.candidates.best_match(torch.ones(1, 1), vectors), RANDOM)[0] for _ in range(3)]
    assert [(step.item[0], step.reward[0]) for step in steps] == [(0, 1), (2, 0), (3, 1)]
    assert episodes.feedback().shown[0, :4].tolist() == [3, 2, 0, 160]


def test_a_like_pays_its_value():
    positives = dataclasses.replace(histories([4, 2]), value=np.array([2.5, 7], np.float32))
    assert rewards(started({}, None, positives=positives), [2, 3, 4]) == [7, 0, 2.5]


def test_time_runs_out_after_the_episodes_steps():
    endings = [(left[0], out[0]) for _, left, out in show(started({"env.steps": 2}, [1]), [0, 1])]
    assert endings == [(False, False), (False, True)]


def test_the_classic_episode_offers_the_likes_and_as_many_others_and_remembers_the_latest_likes():
    config, dataset = tiny(CLASSIC | {"model.recent": 2})
    episodes = training_episodes(dataset, config, 20)
    episodes.reset(np.arange(20), np.random.default_rng(0))
    likes = dataset.train.likes().take(episodes.user)
    assert episodes.steps_left.tolist() == likes.lengths.tolist()
    masked, positive = episodes.candidates.flags()
    assert (~masked).sum(1).tolist() == np.minimum(2 * likes.lengths, 160).tolist()
    np.testing.assert_array_equal(positive & ~masked, likes.matrix(160).toarray())

    first, second = likes.latest(2, 160).T
    for items in (first, second, (~masked & ~positive).argmax(1)):
        episodes.show(items, RANDOM)
    np.testing.assert_array_equal(episodes.feedback().shown, np.column_stack([second, first]))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("cascade", [0, 1, 0, 0]),
        ("position", [0, 0.8, 0, 0.8**3]),
        ("dbn", [0, 0.8, 0, 0.8**3 * (1 - 0.6)]),
    ],
)
def test_click_rates_equal_the_closed_forms(model, expected):
    episodes = started({"env.slate": 4, "env.steps": 8, "env.click_model": model}, likes=[1, 3, 5, 7], users=6000)
    rates = [step.liked.mean() for step, _, _ in show(episodes, range(8))]
    assert rates == pytest.approx(expected * 2, abs=0.02)


def test_the_policy_hears_nothing_until_a_slate_is_whole():
    episodes = started({"env.slate": 2, "env.patience": 1}, likes=[5])
    show(episodes, [5])
    feedback = episodes.feedback()
    assert (feedback.above.tolist(), feedback.liked.any(), feedback.shown[0, 0]) == ([[5]], False, 160)
    show(episodes, [6])
    feedback = episodes.feedback()
    assert (feedback.above.size, feedback.shown[0, :2].tolist(), feedback.liked[0, :2].tolist()) == (0, [6, 5], [0, 1])
    # The place below the click was no miss. The user leaves at the next, and the episode ends with that slate.
    assert [(step.left[0], left[0]) for step, left, _ in show(episodes, [7, 8])] == [(True, False), (False, True)]


def test_an_unexamined_place_tires_no_one():
    episodes = started({"env.slate": 2, "env.fatigue": True}, likes=[0, 2], genres="abb")
    assert rewards(episodes, [0, 1, 2]) == [1, 0, 1]


def even_item(step):
    return step.item % 2 == 0


def test_features_include_the_users_own_and_add_up_to_the_reward():
    config, dataset = tiny({"env.fatigue": True, "env.features": [f"{__name__}:even_item"]})
    features = StepFeatures(dataset, config.env)
    step, _, _ = show(started({"env.fatigue": True}, likes=[0, 4], genres="aaaaa"), [0, 4])[1]
    row = dict(zip(features.names, features(step)[0], strict=True))
    assert [row[name] for name in ("like", "miss", "fatigue", "even_item")] == pytest.approx([1, 0, 0.4, 1])
    assert [row[f"genre:{name}"] for name in dataset.genre_names] == dataset.genres[4].tolist()
    assert features(step) @ features.reward_weights == pytest.approx(0.6)


def test_novelty_is_the_share_of_likes_on_more_popular_items():
    assert novelty(np.array([0.1, 0.5, 0.2, 0.2, 0])) == pytest.approx([0.9, 0, 0.5, 0.5, 1])


def test_without_genres_the_categories_are_clusters_of_like_items():
    _, dataset = tiny()
    flags = categories(dataclasses.replace(dataset, catalogue=dataset.catalogue.select(["item"])))
    assert (flags.shape, set(flags.sum(1))) == ((160, 20), {1})
    together, share_a_genre = flags @ flags.T > 0, dataset.genres @ dataset.genres.T > 0
    assert share_a_genre[together].mean() > 2 * share_a_genre.mean()
