from pathlib import Path

import pytest

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.evaluation.cache import digest
from rllib_rec.runs.folder import Folder
from tests.support import tiny

BASE = {"env.fatigue": True, "ranking.updates": 3, "critic.combiner": "none", "train.steps_per_iteration": 320}


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Two iterations. Returns a digest of all that was learned, and how many of the ranker's were really trained."""
    trained, train = [], RankerTraining.train
    monkeypatch.setattr(RankerTraining, "train", lambda self, updates: trained.append(1) or train(self, updates))

    def run(changes, shares=True):
        trained.clear()
        loop = LocalLoop(*tiny(BASE | changes))
        if shares:
            loop.trainer.share_ranker(Folder.at(tmp_path))
        for _ in range(2):
            loop.iterate()
        return digest(loop.trainer.served.arrays(), loop.trainer.ranking.state()), len(trained)

    return run


@pytest.mark.parametrize(
    ("changes", "trained"),
    [
        ({"noise.sigma": 0.3, "ddpg.tau": 0.5}, 0),
        ({"algorithm": "ppo", "env.boredom": True, "env.steps": 7}, 0),
        ({"seed": 1}, 2),
        ({"ranking.lr": 0.02}, 2),
        ({"model.dropout": 0.1}, 2),
    ],
)
def test_a_trial_trains_only_a_ranker_that_no_other_has_and_ends_as_it_would_alone(trial, changes, trained):
    assert trial({})[1] == 2
    assert trial(changes) == (trial(changes, shares=False)[0], trained)


def test_a_damaged_shared_ranker_is_trained_again(trial, tmp_path):
    alone, _ = trial({})
    file = next(Path(tmp_path).iterdir())
    file.write_bytes(file.read_bytes()[:-9] + bytes(8) + b"!")
    assert trial({}) == (alone, 1)
