"""RecTools' SASRec on the files that benchmarks/next_item.py writes. It runs in an environment of its own.

    python sasrec_peer.py FOLDER SECONDS SETTINGS

Prints a JSON line for each validation, which is off the clock.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel

VALIDATE_EVERY = 60


def dataset_of(file, features):
    rows = pd.read_csv(file)
    rows = rows.assign(datetime=pd.to_datetime(rows.index, unit="s"), weight=1)
    known = features[features["id"].isin(rows["item_id"])]
    return Dataset.construct(rows, item_features_df=known, cat_item_features=["feature"])


def hit_rate(model, history, positives):
    lists = model.recommend(positives["user_id"], history, 10, filter_viewed=True, on_unsupported_targets="ignore")
    return len(lists.merge(positives)) / len(positives)


def main(folder, seconds, settings):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    features = pd.read_csv(folder / "features.csv")
    train, model = dataset_of(folder / "train.csv", features), SASRecModel(**settings)
    parts = {
        part: (dataset_of(folder / f"{part}-history.csv", features), pd.read_csv(folder / f"{part}.csv"))
        for part in ("validation", "test")
    }
    spent = validated = 0
    while spent < seconds:
        started = time.process_time()
        model.fit_partial(train, 1, 1)
        spent += time.process_time() - started
        if spent - validated > VALIDATE_EVERY or spent >= seconds:
            validated = spent
            print(json.dumps({"seconds": spent} | {part: hit_rate(model, *parts[part]) for part in parts}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), json.loads(sys.argv[3]))
