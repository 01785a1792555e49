import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rllib_rec
from rllib_rec.algorithms.agent import Agent
from rllib_rec.data.sources import load_log
from rllib_rec.models.explainer import Combiner
from rllib_rec.serving.critic_reasons import integrated_gradients, minimal_set
from rllib_rec.serving.recommender import Recommender
from rllib_rec.serving.sentences import sentence
from tests.serving.support import recommender, trained
from tests.support import tiny


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=8))
def test_the_minimal_set_equals_a_brute_force_search(numbers):
    against = -sum(number for number in numbers if number < 0)
    subsets = (subset for size in range(1, 9) for subset in itertools.combinations([n for n in numbers if n > 0], size))
    fewest = next((len(subset) for subset in subsets if sum(subset) > against), 0)
    marked = np.array(numbers)[minimal_set(np.array(numbers, float))]
    assert len(marked) == fewest
    assert not fewest or marked.sum() > against


@given(st.integers(0, 1000))
def test_contributions_add_up_through_a_bent_combiner(seed):
    torch.manual_seed(seed)
    combiner = Combiner([1.0, 0.0, -1.0, 0.0], nonlinear=True).requires_grad_(False)
    combiner.bend_weights.normal_()
    first, second = 3 * torch.randn(2, 4).double()
    gap = float(combiner(first) - combiner(second))
    assert integrated_gradients(combiner, first, second).sum() == pytest.approx(gap, rel=1e-3)


def test_linear_contributions_are_weight_times_difference():
    model = recommender(plans=True)
    table = model.explain(1)
    critic = table.set_index("feature").loc[list(model.agent.features)]
    weights = model.agent.explainer.combiner.weights.numpy()
    np.testing.assert_allclose(critic["contribution"], weights * critic["difference"])
    assert table["contribution"].sum() == pytest.approx(table["value_gap"][0])
    assert table["agrees"][0] == (table["value_gap"][0] > 0) == table["minimal"].any()


@pytest.mark.parametrize("kind", ["plain", "plans", "format_1"])
def test_the_parts_add_up_to_the_gap_in_score(kind):
    model = rllib_rec.load("tests/stored/format_1/model") if kind == "format_1" else recommender(plans=kind == "plans")
    for user, feedback in [(1, ()), (2, [(3, 1), (4, 0)]), (None, [(3, 1)]), (None, ())]:
        table = model.explain(user, feedback)
        pair = table.loc[0, ["item", "versus"]].tolist()
        first, second = model.score(user, pair, feedback)
        assert pair[0] == model.recommend(user, feedback)["item"][0]
        assert [table["score"].sum(), table["score_gap"][0]] == pytest.approx([first - second] * 2, abs=1e-5)
        parts = table.groupby("part")["score"].sum()
        assert (parts["plan"] != 0) == (kind == "plans")
        if kind != "plans":
            assert parts["popularity"] == pytest.approx(np.subtract(*model.score(None, pair)), abs=1e-5)
        assert "because" in table.attrs["sentence"]


def test_an_earlier_items_part_is_what_the_gap_loses_without_it():
    (config, agent, log), model, feedback = trained(), recommender(), [("3", True), ("4", False), ("5", True)]
    for user in (None, 1, 2):
        table = model.explain(user, feedback)
        pair, named = table.loc[0, ["item", "versus"]].tolist(), table.dropna(subset="earlier_item")
        assert len(named) >= 3
        for row in named.itertuples():
            assert row.feature == f"Film {row.earlier_item}"
            fewer = Recommender(config, agent, log.take(log.item != model.catalogue.indices(row.earlier_item)))
            scores = fewer.score(user, pair, [each for each in feedback if each[0] != row.earlier_item])
            assert row.score_gap - np.subtract(*scores) == pytest.approx(row.score, abs=1e-4)


def test_a_later_place_is_explained_given_those_above():
    model = recommender(plans=True)
    planned = model.recommend(k=8)["item"].tolist()
    tables = [model.explain(above=planned[:place]) for place in range(8)]
    assert [table["item"][0] for table in tables] == planned


def table_of(history, popular, plan, critic):
    rows = [("history", "Alien", history + 0.1, "1", True), ("history", "Heat", 0.05, "2", False)]
    others = [("history", "the rest", -0.15), ("popularity", "", popular), ("plan", "", plan), ("critic", "like", 0)]
    rows += [(*row, None, None) for row in others]
    table = pd.DataFrame(rows, columns=["part", "feature", "score", "earlier_item", "liked"])
    return table.assign(score_gap=history + popular + plan, difference=critic, contribution=critic)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((1, 0.1, 0, 0), "A over B, because the user liked Alien and did not like Heat."),
        (
            (-1, 2, 0, 0),
            "A over B, because the model rates it as more popular now. Against that, the user's history favours B.",
        ),
        ((0, 0, 1, 0.5), "A over B, because the plan favours it, expecting 0.5 more likes over the coming steps."),
        ((0, 0, 1, -0.5), "A over B, because the plan for the rest of the visit favours it."),
        ((0, -1, 0, 0), "A is not preferred. B over A, because the model rates it as more popular now."),
        ((1, -1, 0, 0), "A and B have the same score, so their order is drawn by lot."),
    ],
)
def test_the_sentence_gives_the_parts_that_decide(parts, expected):
    assert sentence(table_of(*parts), "A", "B") == expected


def margin(step):
    return step._replace(reward=2 * step.reward)


def test_a_users_own_reward_has_its_own_name():
    config, dataset = tiny({"env.responses": ["tests.serving.test_explanation:margin"]})
    agent = Agent(config, Agent.shape_of(dataset, config))
    agent.start_from(dataset, config)
    features = set(Recommender(config, agent, load_log(config.data)).explain(1)["feature"])
    assert ("margin" in features, "reward" in features) == (True, False)
