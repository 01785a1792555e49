"""Training on a GPU against the same weights on the CPU. These tests need no Ray, and are skipped without a GPU."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.fixed_weights import search_weights
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.algorithms.updating import up_to_date
from rllib_rec.arrays import sparse_product
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.evaluation.protocol import measure
from rllib_rec.serving.recommender import Recommender

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device.")

CUDA = {"resources.device": "cuda", "resources.gpus": 1}
SMALL = {"model.dim": 8, "model.hidden": 16, "env.users": 32, "env.steps": 10, "train.steps_per_iteration": 1280}
SMALL |= {"ranking.updates": 20, "env.boredom": True, "split.by": "time", "data.items": "none"}
SETTINGS = {
    "ddpg": {},
    "td3": {"critic.twin": True, "ddpg.policy_delay": 2, "ddpg.target_noise": 0.2, "replay.alpha": 0.6},
    "ppo": {"algorithm": "ppo"},
    "dqn": {"algorithm": "dqn"},
    "attention": {"model.encoder": "attention", "split.by": "last"},
    "repeats": {"data.session_repeats": True, "env.slate": 2},
    "learned": {"env.learned": True, "env.boredom": False, "split.by": "users"},
    "drr": {"model.encoder": "drr", "env.candidates": "sample", "split.by": "random", "env.boredom": False},
}


def train_on_gpu(settings):
    rng = np.random.default_rng(0)
    user, time = rng.integers(200, size=8000), 1.7e9 + np.arange(8000)
    frame = pd.DataFrame({"user": user, "item": user % 5 * 20 + rng.integers(40, size=8000), "time": time})
    items = pd.DataFrame({"item": range(120), "genres": [f"g{item % 7}|h{item % 11}" for item in range(120)]})
    config = load_config(SMALL, CUDA | settings | {"data.items": items})
    log = load_log(config.data, frame.assign(click=(rng.random(8000) < 0.6) * 1))
    loop = LocalLoop(config, dataset := prepare(log, config))
    loop.iterate()
    return config, log, dataset, loop


def test_a_sparse_product_has_the_gradient_of_the_dense_one():
    matrix = scipy.sparse.random(6, 9, 0.3, "csr", np.float32, rng=0)
    table, outer = torch.randn(9, 4, device="cuda", requires_grad=True), torch.randn(6, 4, device="cuda")
    sparse_product(matrix, table).backward(outer)
    np.testing.assert_allclose(table.grad.cpu(), matrix.toarray().T @ outer.cpu().numpy(), atol=1e-5)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_gpu_trained_agent_resumes_and_has_the_same_scores_on_the_cpu(name):
    config, log, dataset, loop = train_on_gpu(SETTINGS[name])
    resumed = LocalLoop(config, dataset)
    resumed.restore(loop.state())
    resumed.iterate()
    agent = resumed.trainer.served
    agent.acting.fill_(True)
    cpu_config = load_config(config, {"resources.device": "cpu", "resources.gpus": 0})
    cpu_agent = Agent.from_arrays(cpu_config, agent.arrays())
    assert (agent.acting.is_cuda, cpu_agent.acting.is_cpu) == (True, True)
    on_gpu, on_cpu = Recommender(config, agent, log), Recommender(cpu_config, cpu_agent, log)
    request = 1, on_cpu.items.to_pylist(), [(25, True), (30, False)]
    np.testing.assert_allclose(on_gpu.score(*request), on_cpu.score(*request), atol=1e-3)
    assert on_gpu.recommend(1, k=3)["item"].tolist() == on_cpu.recommend(1, k=3)["item"].tolist()
    gpu_metrics = measure(agent, dataset.validation, dataset, config, 50)
    cpu_metrics = measure(cpu_agent, dataset.validation, dataset, cpu_config, 50)
    for metric, values in gpu_metrics.items():
        assert values.mean == pytest.approx(cpu_metrics[metric].mean, rel=0.03), metric


def test_fine_tuning_and_the_search_for_fixed_weights_run_on_the_gpu():
    config, log, dataset, loop = train_on_gpu({})
    agent = up_to_date(loop.trainer.served, dataset.catalogue["item"], prepare(log, config, "test"), config)
    assert agent.acting.is_cuda
    assert np.isfinite(Recommender(config, agent, log).recommend(1)["score"]).sum() == 10
    assert search_weights(loop.trainer.served.space, dataset, config, 4000).any()
