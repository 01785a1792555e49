import numpy as np
import pyarrow as pa
import pytest

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.sources import load_log
from rllib_rec.serving import everyone, shortlists
from rllib_rec.serving.recommender import Recommender
from tests.support import TINY

LARGER = {"data.synthetic.users": 3000, "data.synthetic.items": 2000, "data.synthetic.rows": 60_000, "model.dim": 6}


@pytest.fixture(scope="module", params=[{}, {"split.by": "time", "data.repeats": True}], ids=str)
def model(request):
    config = load_config(TINY, LARGER | request.param)
    dataset = prepare(log := load_log(config.data), config, "test")
    agent = Agent(config, Agent.shape_of(dataset, config))
    agent.start_from(dataset, config)
    RankerTraining(agent.ranker, dataset, config).iterate()
    assert agent.ranker.matches
    return Recommender(config, agent, log)


@pytest.fixture(autouse=True)
def small_jobs_are_large(monkeypatch):
    monkeypatch.setattr(everyone, "MANY_USERS", 0)
    monkeypatch.setattr(everyone, "MANY_SCORES", 0)
    monkeypatch.setattr(everyone, "USERS_PER_TABLE", 700)
    monkeypatch.setattr(shortlists, "USERS_PER_GROUP", 200)
    monkeypatch.setattr(shortlists, "BLOCK_USERS", 24)
    monkeypatch.setattr(shortlists, "LONGEST_SHARE", 0.4)


def lists(model, **options):
    return np.array(pa.concat_tables(model.recommend_all(**options))["item"]).reshape(len(model.users), -1)


def test_scores_among_some_items_are_those_columns_of_all_scores(model):
    users, items = np.arange(40), np.random.default_rng(0).permutation(len(model.items))[:900]
    history = model.histories.rows.take(users)
    history = history.where(history.owner > 0)
    feedback = Feedback(users, np.tile([5, 7], (40, 1)), np.tile([False, True], (40, 1)))
    ranker = model.agent.ranker
    np.testing.assert_allclose(
        ranker.scorer(history, items)(feedback), ranker.scores(history, feedback)[:, items], atol=1e-4
    )


@pytest.mark.parametrize("filters", [{}, {"where": "not 'Drama' in genres"}], ids=str)
def test_shortlists_keep_99_in_100_lists(model, filters, caplog):
    exact = lists(model, exact=True, **filters)
    assert not caplog.text
    assert (lists(model, **filters) == exact).all(1).mean() >= 0.99
    assert "shortlists" in caplog.text


def test_all_items_are_scored_where_shortlists_would_be_too_long(model, caplog, monkeypatch):
    monkeypatch.setattr(shortlists, "LONGEST_SHARE", 0.004)
    assert (lists(model) == lists(model, exact=True)).all()
    assert not caplog.text


def test_nobody_gets_a_short_list(model, monkeypatch):
    monkeypatch.setattr(shortlists.Shortlists, "_length", lambda *_: 10)
    monkeypatch.setattr(model.agent.ranker, "tied_items", lambda _: np.zeros((2, 0), int))
    assert lists(model).shape == (3000, 10)


def test_shortlists_reach_what_one_user_in_200_needs_and_not_one_in_1000(model, monkeypatch):
    # The item that user 0 needs is beyond every shortlist, but is tied to them.
    monkeypatch.setattr(model.agent.ranker, "tied_items", lambda _: (np.array([0]), np.array([1500])))
    job = shortlists.Job(model.agent, model.histories.rows, len(model.items), 2, False, None)
    exact = np.tile([0, 1], (1000, 1))
    exact[:7, 1] = 1500, 90, 49, 49, 49, 49, 49
    length = shortlists.Shortlists(job, model.agent.ranker)._length(np.arange(1000), exact, [np.arange(100)] * 1000)
    assert length == 50
