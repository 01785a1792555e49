"""Four items, three steps. Everyone likes item 0, but it spoils the others; three in four like each of those."""

import dataclasses
import itertools
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from rllib_rec.algorithms.fixed_weights import FixedWeights, search_weights
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.episodes import episode_returns
from tests.support import TINY, histories, tiny

CHANCES, STEPS = (1, 0.75, 0.75, 0.75), 3
STATES = [shown for length in range(STEPS) for shown in itertools.permutations(range(4), length)]


def spoiled(step):
    return step._replace(reward=step.reward * (step.sameness < 0.01))


def value(policy, shown, item):
    """The expected reward from showing `item` and following `policy` after it."""
    now, after = CHANCES[item] * (not shown or 0 not in (*shown, item)), (*shown, item)
    return now + (value(policy, after, policy[after]) if len(after) < STEPS else 0)


def policy_iteration():
    left = {shown: [item for item in range(4) if item not in shown] for shown in STATES}
    policy, before = {shown: items[0] for shown, items in left.items()}, None
    while policy != before:
        before, policy = policy, {s: max(items, key=lambda item: value(policy, s, item)) for s, items in left.items()}
    return policy


BEST = policy_iteration()
OPTIMUM = value(BEST, (), BEST[()])


def world():
    # Every combination of tastes, so that one answer says nothing of another.
    rows = histories(*([0, *np.flatnonzero(tastes) + 1] for tastes in itertools.product([1, 1, 1, 0], repeat=3)))
    nothing, like = histories(*[[]] * 64), tiny()[1].validation
    fields = {"users": np.arange(64), "seeds": np.arange(64), "negatives": np.zeros((len(rows.item), 1), int)}
    everyone = dataclasses.replace(
        like, **{name: rows if "positives" in name else nothing for name in vars(like)} | fields
    )
    catalogue = pa.table({"item": list("0123"), "genres": [list("abc"), ["a"], ["b"], ["c"]]})
    components, vectors = np.zeros((4, 32), np.float32), np.eye(4, 16, dtype=np.float32)
    return Dataset(
        rows, everyone, 0, np.array(CHANCES, np.float32), components, vectors, (), np.zeros((4, 0)), catalogue
    )


@cache
def trained(algorithm, gamma):
    changes = {
        "algorithm": algorithm,
        "env.users": 128,
        "env.steps": STEPS,
        "env.min_likes": 1,
        "env.new_user_share": 1,
        "env.responses": [f"{__name__}:spoiled"],
        "ranking.enabled": False,
        "noise.sigma": 0.2,
        f"{algorithm}.gamma": gamma,
        "ddpg.batch_size": 128,
        "ddpg.steps_per_update": 64,
        "critic.hidden": 32,
        "critic.explaining_updates": 300,
        "replay.capacity": 30_000,
        "train.steps_per_iteration": 10_000,
    }
    config, dataset = load_config(TINY, changes), world()
    loop = LocalLoop(config, dataset)
    for _ in range(3):
        loop.iterate()
    return loop.trainer.served, dataset, config


def earned(policy, dataset, config):
    return episode_returns(policy, dataset.validation, dataset, config, 64).mean


@pytest.mark.parametrize("algorithm", ["ddpg", "ppo", "dqn"])
def test_each_algorithm_reaches_the_optimum(algorithm):
    assert OPTIMUM == 2.25
    assert earned(*trained(algorithm, 1)) >= 0.95 * OPTIMUM


def test_the_ranker_alone_and_a_myopic_agent_do_not():
    agent, *setting = trained("ddpg", 0)
    assert max(earned(agent, *setting), earned(agent.ranker, *setting)) < 0.7 * OPTIMUM


def test_the_search_for_fixed_weights_finds_it_too():
    agent, dataset, config = trained("ddpg", 0)
    weights = search_weights(agent.space, dataset, config, 10_000)
    assert dict(zip(agent.space.names, weights, strict=True)).keys() >= {"staying", "reward"}
    assert earned(FixedWeights(agent.space, weights), dataset, config) == OPTIMUM


def test_the_explaining_critic_predicts_the_exact_values():
    agent, nobody, start = trained("ddpg", 1)[0], histories([]), Feedback.before_any(np.zeros(1, int))
    best = int(agent.scores(nobody, start).argmax())
    sums, _ = agent.predicted_sums(nobody, start, [best, 0])
    columns = [agent.features.index(name) for name in ("like", "reward")]
    np.testing.assert_allclose(sums[:, columns], [[2.25, OPTIMUM], [2.5, value(BEST, (), 0)]], atol=0.25)
