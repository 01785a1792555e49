import threading

import numpy as np
import pytest
import torch

from rllib_rec import blocks
from rllib_rec.evaluation.baselines import baseline
from rllib_rec.evaluation.protocol import measure
from tests.support import tiny


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1)
    monkeypatch.setattr(blocks, "MIN_BLOCK_USERS", 16)
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def test_blocks_run_side_by_side_on_one_thread_each_and_come_back_in_order():
    torch.set_num_threads(2)
    both_at_work = threading.Barrier(2, timeout=30)

    def work(block):
        both_at_work.wait()
        return block, torch.get_num_threads()

    users, threads = zip(*blocks.in_blocks(work, 61, 1000), strict=True)
    assert np.concatenate(users).tolist() == list(range(61))
    assert threads == (1, 1, 1, 1)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("name", ["popularity", "ease", "ials", "linucb"])
def test_metrics_do_not_depend_on_the_number_of_threads(name):
    config, dataset = tiny()
    policy = baseline(name)(dataset, **{key: values[2] for key, values in baseline(name).grid(dataset).items()})
    metrics = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        metrics.append(measure(policy, dataset.validation, dataset, config, 100))
    np.testing.assert_equal(*metrics)
