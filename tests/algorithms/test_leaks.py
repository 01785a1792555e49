"""What is held out for the test shapes no weight and no validation figure."""

import dataclasses

import numpy as np
import pytest

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import TEST, Partition, assign_parts
from rllib_rec.evaluation.protocol import measure
from tests.support import tiny


@pytest.mark.parametrize("by", ["random", "users", "last", "time"])
def test_changing_test_rows_changes_no_weight_and_no_validation_figure(by):
    config, dataset = tiny({"split.by": by, "env.fatigue": True})
    log = load_log(config.data)
    if by == "time":
        is_test = log.time > np.quantile(log.time, 0.91)
    else:
        is_test = assign_parts(Partition(log, config, "test").rows, config.split) == TEST
    # Under `last` the ratings say where the test begins, so there its items change instead.
    changed = (
        {"rating": np.where(is_test, 6 - log.rating, log.rating)} if by != "last" else {"item": unmet(log, is_test)}
    )
    outcomes = []
    for data in (dataset, prepare(dataclasses.replace(log, **changed), config)):
        (loop := LocalLoop(config, data)).iterate()
        outcomes.append((loop.state(), measure(loop.trainer.served, data.validation, data, config, 50)))
    np.testing.assert_equal(*outcomes)


def unmet(log, rows):
    item = log.item.copy()
    for row in np.flatnonzero(rows):
        item[row] = np.setdiff1d(range(len(log.items)), item[log.user == log.user[row]])[0]
    return item
