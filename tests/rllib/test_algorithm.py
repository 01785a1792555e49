import ipaddress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm

from rllib_rec import DDPG, DDPGConfig, MultiUserEnv
from rllib_rec.data.feedback import Feedback
from tests.support import TINY, algorithm, histories, tiny

pytestmark = pytest.mark.usefixtures("embedded_ray")


def test_rllibs_own_words_configure_it():
    config = DDPGConfig().environment(MultiUserEnv, env_config=TINY).debugging(seed=4)
    built = config.training(gamma=0.5, tau=0.2, sigma=0.7, train_batch_size_per_learner=16).build_algo()
    result, settings = built.train(), built.config.settings
    built.stop()
    assert (settings.ddpg.gamma, settings.ddpg.tau, settings.noise.sigma) == (0.5, 0.2, 0.7)
    assert (settings.ddpg.batch_size, settings.seed, settings.model.dim) == (16, 4, TINY["model.dim"])
    assert result["num_env_steps_sampled_lifetime"] == 640
    assert result["learners"]["default_policy"]["updates"] == 20
    assert {"hr_at_10", "dcg_at_10", "user_hr_at_10"} <= result["evaluation"]["env_runners"].keys()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"resources.runners": 2, "env.fatigue": True},
        {"resources.learners": 2, "env.boredom": True},
    ],
    ids=["default", "remote runners", "remote learners"],
)
def test_a_resumed_run_equals_an_unbroken_one(changes, tmp_path):
    with algorithm(*tiny(changes)) as unbroken:
        unbroken.train()
        unbroken.save_to_path(tmp_path)
        figures, expected = unbroken.train()["evaluation"]["env_runners"], unbroken.snapshot()
    resumed = Algorithm.from_checkpoint(str(tmp_path))
    try:
        result = resumed.train()
        np.testing.assert_equal(resumed.snapshot(), expected)
    finally:
        resumed.stop()
    assert result["evaluation"]["env_runners"] == figures
    assert result["training_iteration"] == 2
    # Learners see different users, and stay alike only by averaging their gradients.
    first, *others = (trainer["method"] for trainer in expected["trainers"])
    for other in others:
        np.testing.assert_equal(other["critics"], first["critics"])
        assert not np.array_equal(other["replay"]["columns"]["action"], first["replay"]["columns"]["action"])


def test_stock_tune_can_run_it(tmp_path):
    config = DDPGConfig().environment(MultiUserEnv, env_config=TINY)
    config.training(tau=tune.grid_search([0.2]), train_batch_size_per_learner=16)
    run_config = tune.RunConfig(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner(DDPG, param_space=config, run_config=run_config).fit()
    restored = Algorithm.from_checkpoint(result.checkpoint.path)
    restored.stop()
    assert (restored.config.settings.ddpg.tau, restored.config.settings.ddpg.batch_size) == (0.2, 16)
    assert result.metrics["evaluation"]["env_runners"]["hr_at_10"] > 0.1


def test_the_module_scores_as_the_served_agent_does():
    config, dataset = tiny()
    history = dataset.train.take(np.arange(3))
    feedback = Feedback.before_any(np.arange(3))
    with algorithm(config, dataset) as built:
        built.train()
        actions = built.get_module().forward_inference({"obs": (history, feedback)})["actions"]
        agent = built.served_agent()
    torch.testing.assert_close(actions, agent.scores(history, feedback))


def test_embedded_ray_uses_loopback_only_and_starts_no_api_server():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    living = [process for process in processes if process.is_running() and process.status() != "zombie"]
    assert any(process.name() == "raylet" for process in living)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in living if process.name() != "raylet")
    pids = {process.pid for process in living}
    addresses = {
        end.ip for link in psutil.net_connections() if link.pid in pids for end in (link.laddr, link.raddr) if end
    }
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)


def test_rllibs_own_checkpoint_of_format_1_scores_as_it_did_and_trains_on():
    restored = Algorithm.from_checkpoint(str(Path(__file__).parents[1] / "stored_by_rllib/format_1"))
    try:
        scores = restored.served_agent().scores(histories([3, 4], misses=[4]), Feedback.before_any(np.zeros(1, int)))
        assert scores[0, :3].tolist() == pytest.approx([0.478687, 1.540614, 0.864848], rel=1e-4)
        result = restored.train()
        assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (2, 320)
        assert restored.config.settings.ddpg.tau == 0.5
    finally:
        restored.stop()
