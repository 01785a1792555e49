"""CPU time to the full HR@10 that RecTools' SASRec reaches in 20 minutes, on the same rows and item features."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import against
from benchmarks.ranking import FULL_HR, Task
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.config.loading import with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.item_features import describe_features, encode_features
from rllib_rec.models.ranker import Ranker

PEER_SECONDS = 1200
# From one-minute trials, in which the sampled softmax was well ahead of the full one, lengthened for 20 minutes.
SHARED = {"loss": "sampled_softmax", "n_factors": 64, "n_heads": 2, "lr": 0.003}
SASREC = {
    "ml-1m": SHARED | {"session_max_len": 150, "n_negatives": 64, "batch_size": 64, "dropout_rate": 0.15},
    "amazon-beauty": SHARED | {"session_max_len": 15, "n_negatives": 256, "batch_size": 128, "dropout_rate": 0.4},
}


def write_rows(task, folder):
    dataset = task.bench.dataset

    def write(name, rows, users):
        pd.DataFrame({"user_id": users[rows.owner], "item_id": rows.item}).to_csv(folder / f"{name}.csv", index=False)

    write("train", dataset.train, np.arange(dataset.users))
    for part, cases in (("validation", dataset.validation), ("test", task.bench.test)):
        write(f"{part}-history", cases.history, cases.users)
        write(part, cases.positives, cases.users)
    item, value = encode_features(describe_features(dataset.catalogue), dataset.catalogue).nonzero()
    pd.DataFrame({"id": item, "feature": "feature", "value": value}).to_csv(folder / "features.csv", index=False)


def peer_curve(python, folder, settings, seconds):
    words = [python, Path(__file__).with_name("sasrec_peer.py"), folder, str(seconds), json.dumps(settings)]
    printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def seconds_to(goal, task, seed):
    """With the preparing of the rows and our own validation on the clock. Infinite if training ends below `goal`."""
    config, started = with_values(task.config, {"seed": seed}), time.process_time()
    dataset = prepare(task.bench.log, config)
    ranker = Ranker(config, Ranker.shape_of(dataset, config))
    ranker.start_from(dataset)
    training, spent = RankerTraining(ranker, dataset, config), 0
    for _ in range(config.train.iterations):
        training.iterate()
        spent += time.process_time() - started
        if task.measure(ranker)[FULL_HR].mean >= goal:
            return spent
        started = time.process_time()
    return np.inf


def next_item(given, folder):
    """The goal is the test figure of the peer's best checkpoint on validation, and its time is that checkpoint's."""
    for log, settings in SASREC.items():
        task, kept = Task("next_item", log, [FULL_HR]), Path(given.out, f"sasrec-{log}.json")
        task.open(Path(given.logs))
        if not kept.exists():
            write_rows(task, folder)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(peer_curve(given.rectools, folder, settings, PEER_SECONDS)))
        best = max(json.loads(kept.read_text()), key=lambda point: point["validation"])
        ours = np.array([seconds_to(best["test"], task, seed) for seed in range(given.turns)])
        yield against(f"CPU time to full HR@10 {best['test']:.3f}, {log}", "RecTools' SASRec", ours, best["seconds"])
