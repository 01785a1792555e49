"""One contract for every encoder, algorithm and user model; and the same for those that the docs add from outside."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rllib_rec.algorithms import ALGORITHMS
from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.sources import load_log
from rllib_rec.env.user_models import USER_MODELS
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.models.encoders import ENCODERS
from rllib_rec.runs.files import read_tree, write_tree
from rllib_rec.runs.folder import Folder
from tests.support import CLASSIC, histories, tiny

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
TD3 = {"critic.twin": True, "ddpg.policy_delay": 2, "ddpg.target_noise": 0.2, "critic.combiner": "mlp"}
RANKERS = [*(name for name in ENCODERS if name != "drr"), "pooled:Pooled"]
MEMBERS = {
    **{name: {"model.encoder": name} for name in RANKERS},
    **{name: {"algorithm": name, "env.fatigue": True} for name in [*ALGORITHMS, "imitate:Imitate"]},
    **{name: {"env.responses": [name]} for name in [*USER_MODELS.keys() - {"learned"}, "streaks:Streaks"]},
    "td3": TD3 | {"split.by": "last", "env.patience": 3, "replay.alpha": 0.6},
    "slates": {"env.slate": 5, "env.click_model": "dbn", "env.boredom": True, "train.steps_per_iteration": 700},
    "drr": CLASSIC,
}


@pytest.fixture(scope="module", autouse=True)
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.mark.parametrize("name", sorted(MEMBERS))
def test_a_member_resumes_exactly_saves_loads_and_serves(name, tmp_path):
    config, dataset = tiny(MEMBERS[name])
    unbroken, resumed = LocalLoop(config, dataset), LocalLoop(config, dataset)
    unbroken.iterate()
    write_tree(Folder.at(tmp_path), "state.safetensors", unbroken.state())
    resumed.restore(read_tree(Folder.at(tmp_path), "state.safetensors"))
    assert resumed.iterate() == unbroken.iterate()
    np.testing.assert_equal(resumed.state(), unbroken.state())

    agent = unbroken.trainer.served
    agent.acting.fill_(True)
    history = histories([] if agent.serves_new_users else [3])
    feedback = Feedback(np.zeros(1, int), np.array([[5, 7]]), np.array([[True, False]]))
    torch.testing.assert_close(
        Agent.from_arrays(config, agent.arrays()).scores(history, feedback), agent.scores(history, feedback)
    )
    assert len(set(agent.slate(history, feedback, 12).items[0]) - {5, 7, -1}) == 12


@pytest.mark.parametrize("name", RANKERS)
def test_an_encoder_learns(name):
    config, dataset = tiny({"model.encoder": name, "algorithm": "supervised", "ranking.updates": 150})
    loop = LocalLoop(config, dataset)
    before = ranking_metrics(loop.trainer.served, dataset.validation, dataset, config)["hr_at_10"].mean
    loop.iterate()
    assert ranking_metrics(loop.trainer.served, dataset.validation, dataset, config)["hr_at_10"].mean > before + 0.1


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - {"supervised"} | {"imitate:Imitate"}))
def test_an_algorithm_learns_to_beat_its_ranker(name):
    changes = {"algorithm": name, "env.boredom": True, "split.by": "users", "env.new_user_share": 1, "env.users": 64}
    larger = {"data.synthetic.users": 1000, "data.synthetic.rows": 30_000, "ddpg.steps_per_update": 128}
    config, dataset = tiny(changes | larger | {"train.steps_per_iteration": 20_000})
    loop = LocalLoop(config, dataset)
    loop.iterate()
    agent = loop.trainer.served
    own, alone = (episode_returns(each, dataset.validation, dataset, config, 99).mean for each in (agent, agent.ranker))
    assert own > 1.2 * alone


def test_the_classic_agent_learns_from_reward_alone():
    # All that it learns is popularity, which takes a catalogue with a long tail.
    log = {"data.synthetic.users": 1500, "data.synthetic.items": 3000, "data.synthetic.rows": 90_000}
    config = load_config("drr_ou", log | {"noise.sigma": 0.6, "train.steps_per_iteration": 300_000})
    loop = LocalLoop(config, dataset := prepare(load_log(config.data), config))
    loop.iterate()
    assert ranking_metrics(loop.trainer.served, dataset.validation, dataset, config)["hr_at_10"].mean > 0.18


@pytest.mark.parametrize("name", ["taste", "ppo", "dqn", "td3", "drr"])
def test_every_tensor_is_made_on_the_named_device(name):
    # With no GPU at hand, a tensor that ignores the config lands on "meta" and cannot mix with the others.
    loop = LocalLoop(*tiny(MEMBERS[name]))
    with torch.device("meta"):
        assert loop.iterate()[0]["updates"] > 0


def test_the_architecture_pages_commands_sweep_evaluate_and_serve_them(outside):
    commands = re.search(r"```bash\n(rllib-rec sweep.*?)```", PAGE, re.DOTALL)[1]
    paths = {"PATH": Path(sys.executable).parent, "PYTHONPATH": outside}
    environment = os.environ | {name: f"{path}{os.pathsep}{os.environ.get(name, '')}" for name, path in paths.items()}
    result = subprocess.run(["bash", "-ec", commands], cwd=outside, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("finished"), "supervised" in result.stdout, "The " in result.stdout) == (2, True, True)
