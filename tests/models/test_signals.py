import numpy as np
import pytest
import torch

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.data.categories import novelty
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.episodes import episode_returns
from tests.algorithms.support import looping
from tests.env.support import with_genres
from tests.support import histories, tiny


def viewed(space, shown, liked, above=()):
    rows = [np.array([each], kind) for each, kind in [(shown, int), (liked, bool), (above, int)]]
    return space.observer(histories([]))(Feedback(np.zeros(1, int), *rows))


def test_signals_equal_hand_worked_values_and_the_score_is_their_weighted_sum():
    config, dataset = tiny({"signals.decays": [0.5], "signals.weight": 2})
    space = LocalLoop(config, with_genres(dataset, ["a", "ab", "a", "ab"])).trainer.agent.space
    view, r = viewed(space, shown=[0], liked=[True], above=[1]), 0.5**0.5
    signals = view.signals(torch.arange(160)[None])[0]
    found = {name: signals[2:4, column].numpy() / 2 for column, name in enumerate(space.names)}
    # The fading means: 1/2 of item 1 and 1/4 of item 0, which alone was liked.
    assert found["same category 0.5"] == pytest.approx([r / 2 + 1 / 4, 1 / 2 + r / 4])
    assert found["repeated category 0.5"] == pytest.approx([2 * 0.75**2, 2 * (0.75**2 + 0.5**2)])
    assert found["liked category"] == pytest.approx([1 / 4, r / 4])
    assert found["same topic 0.5"] == pytest.approx(
        dataset.topics[2:4] @ ([1 / 4, 1 / 2] @ dataset.topics[:2]), abs=1e-6
    )
    assert found["novelty"] == pytest.approx(novelty(dataset.like_rate)[2:4])
    action = torch.linspace(-1, 1, space.action_size)
    torch.testing.assert_close(view.scores(action[None])[0], view.base[0] + signals @ action, atol=1e-4, rtol=1e-4)


def test_the_learned_signals_find_rules_that_they_were_not_told():
    changes = {"env.boredom": True, "env.fatigue": True, "env.users": 256, "ranking.enabled": False, "noise.sigma": 0.3}
    config, dataset = tiny(changes | {"ddpg.steps_per_update": 512, "train.steps_per_iteration": 100_000})
    genres = ["a", "a", "a", "b", *("abcdef"[item % 6] for item in range(4, 160))]
    loop = LocalLoop(config, with_genres(dataset, genres))
    loop.iterate()
    space = loop.trainer.agent.space
    staying, reward = viewed(space, [1, 0], [False, False]).signals(torch.tensor([[2, 3]]))[0, :, -2:].T / 4
    assert staying.exp().tolist() == pytest.approx([0, 1], abs=0.1)
    assert (reward[1] - reward[0]).item() == pytest.approx(0.72, abs=0.2)


def test_the_ranker_does_not_depend_on_the_reinforcement_learning():
    rankers = []
    for changes in ({"algorithm": "supervised"}, {"ddpg.tau": 0.5, "noise.sigma": 1, "env.boredom": True}):
        (loop := looping(changes)).iterate()
        rankers.append(loop.trainer.served.ranker.state_dict())
    torch.testing.assert_close(*rankers, rtol=0, atol=0)


@pytest.mark.parametrize(("changes", "acts"), [({"env.boredom": True}, True), ({}, False)])
def test_the_actor_is_served_only_where_it_beats_the_ranker(changes, acts):
    config, dataset = tiny(changes | {"sweep.objective": "episode_return", "train.steps_per_iteration": 12_800})
    loop = LocalLoop(config, dataset)
    assert loop.iterate()[0]["acting"] == acts
    agent = loop.trainer.served
    own, alone = (
        episode_returns(each, dataset.validation, dataset, config, 500).mean for each in (agent, agent.ranker)
    )
    assert (own > 1.05 * alone, own == alone, agent.plans) == (acts, not acts, acts)


def test_without_slates_an_item_above_in_a_list_is_observed_as_training_knows_it():
    space = looping({}).trainer.agent.space
    planned, played = viewed(space, [3], [True], above=[5]), viewed(space, [5, 3], [False, True])
    np.testing.assert_array_equal(planned.observation, played.observation)
