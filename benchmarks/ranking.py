"""The ranker alone against the tuned baselines, on the test part of real logs. It needs no Ray.

    python -m benchmarks.ranking --logs FOLDER [--only default,cold] [--seeds 3] [--out runs/ranking.json]

FOLDER holds the logs that LOGS names. Results are kept in `--out`, so a second call goes on where the first stopped.
"""

import json
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from benchmarks.common import arguments, print_markdown
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.algorithms.ranking_update import updated
from rllib_rec.blocks import threads
from rllib_rec.config.loading import load_config, with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.item_features import describe_features, encode_features
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import Partition, settled
from rllib_rec.evaluation.baselines import baseline
from rllib_rec.evaluation.baselines.base import rows_since, summed
from rllib_rec.evaluation.bench import Bench
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.intervals import build_ratios
from rllib_rec.evaluation.jackknife import compute_difference
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.models.ranker import Ranker

LOGS = {
    "tweetings-50k": {"source": "tweetings-50k/ratings.dat", "like_above": 6},
    "ml-100k": {"source": "ml-100k"},
    "ml-latest-small": {"source": "ml-latest-small"},
    "ml-1m": {"source": "ml-1m"},
    "complete-journey": {
        "source": "complete-journey/transactions.parquet",
        "items": "complete-journey/products.parquet",
    },
    "amazon-beauty": {"source": "amazon-beauty/log.csv.gz", "items": "amazon-beauty/items.csv"},
}
FULL, FULL_HR = "full_ndcg_at_10", "full_hr_at_10"
SHORT = (1, 3, 5)


class Task:
    """A preset on a log. `ours` and `rivals` give each metric by user, on the same cases."""

    def __init__(self, preset, log, metrics, only=None, name=None):
        self.name, self.preset, self.log, self.metrics, self.only = name or preset, preset, log, metrics, only

    def open(self, folder):
        paths = {key: str(folder / value) for key, value in LOGS[self.log].items() if key in ("source", "items")}
        config = load_config(self.preset, {"data": LOGS[self.log] | paths})
        log = load_log(config.data)
        self.config = settled(config, log)
        self.bench = Bench(log, self.config)

    def trained(self, dataset, seed):
        config = with_values(self.config, {"seed": seed})
        ranker = Ranker(config, Ranker.shape_of(dataset, config))
        ranker.start_from(dataset)
        training = RankerTraining(ranker, dataset, config)
        for _ in range(config.train.iterations):
            training.iterate()
        return ranker

    def fit(self, seed):
        dataset, later = self.bench.dataset, self.bench.up_to_date
        ranker = self.trained(dataset, seed)
        return ranker if later is dataset else updated(ranker, dataset.catalogue["item"], later, ranker.config)

    def measure(self, policy):
        return ranking_metrics(policy, self.bench.test, self.bench.up_to_date, self.config)

    def rivals(self):
        names = self.only or [name for name in self.bench.applicable() if not baseline(name).plays_episodes]
        return {name: self.bench.result(name, episodes=False).metrics for name in names}


class NewUsers(Task):
    """Episodes from no history, and lists from the first few of a random order of the rows."""

    def measure(self, policy):
        cases, dataset = self.bench.test, self.bench.dataset
        metrics = {"episode_return": episode_returns(policy, cases, dataset, self.config, len(cases.users))}
        history = cases.history
        shuffled = np.lexsort((np.random.default_rng(0).random(len(history.item)), history.owner))
        place = np.argsort(shuffled) - history.offsets[history.owner]
        for rows in SHORT:
            short = replace(cases, history=history.where(place < rows))
            metrics[f"{FULL}, history of {rows}"] = ranking_metrics(policy, short, dataset, self.config)[FULL]
        return metrics

    def rivals(self):
        return {name: self.measure(self.bench.fitted(name, self.bench.dataset)) for name in self.only}


class ColdItems(Task):
    """A tenth of the items lose their rows. Each of their users, given their other rows, ranks those items alone."""

    def open(self, folder):
        super().open(folder)
        log = self.bench.log
        self.cold = np.random.default_rng(0).random(len(log.items)) < 0.1
        self.dataset = prepare(log.take(np.flatnonzero(~self.cold[log.item])), self.config)
        rows = Partition(log, self.config, "test").rows
        self.history, self.positives = rows.where(~self.cold[rows.item]), rows.where(self.cold[rows.item] & rows.liked)
        users = np.flatnonzero(self.history.lengths * self.positives.lengths)
        self.tuning_users, self.test_users = users[::2], users[1::2]

    def fit(self, seed):
        return self.trained(self.dataset, seed)

    def measure(self, policy):
        def scores(users):
            history = self.history.take(users)
            return policy.scores(history, Feedback.before_any(users)).numpy()[:, self.cold]

        return {"recall_at_10": self.recall(scores, self.test_users)}

    def recall(self, scores, users):
        found = []
        for block in np.array_split(users, 16):
            positives = self.positives.take(block).matrix(len(self.cold))[:, self.cold].toarray() > 0
            ties = 1e-7 * np.random.default_rng(0).random(positives.shape)
            top = np.argpartition(-scores(block) - ties, 10)[:, :10]
            found.append(np.take_along_axis(positives, top, 1).sum(1) / positives.sum(1))
        return Metric(np.concatenate(found), np.ones(len(users)))

    @cached_property
    def features(self):
        return encode_features(describe_features(self.dataset.catalogue), self.dataset.catalogue)

    def rivals(self):
        def neighbours(idf, power, recency):
            rarity = np.log(len(self.cold) / (1 + self.features.getnnz(0))) ** idf
            unit = normalize(self.features.multiply(rarity).tocsr())
            cosines = (unit @ unit[self.cold].T).toarray() ** power
            rows = summed(self.history, self.history.liked * recency ** rows_since(self.history), len(self.cold))
            return lambda users: rows[users] @ cosines

        grid = [(idf, power, recency) for idf in (0, 1, 2) for power in (0.5, 1, 2, 4) for recency in (0.8, 1)]
        best = max(grid, key=lambda settings: self.recall(neighbours(*settings), self.tuning_users).mean)
        return {"nearest by features": {"recall_at_10": self.recall(neighbours(*best), self.test_users)}}


TASKS = [
    *(Task("default", log, [FULL]) for log in list(LOGS)[:5]),
    Task("ml1m", "ml-1m", ["hr_at_10", "dcg_at_10", FULL_HR, FULL], ["ease", "ials"]),
    NewUsers(
        "new_users",
        "ml-1m",
        ["episode_return", *(f"{FULL}, history of {rows}" for rows in SHORT)],
        ["ease", "linucb"],
    ),
    Task("next_item", "amazon-beauty", [FULL_HR, FULL], ["transitions"]),
    ColdItems("next_item", "amazon-beauty", ["recall_at_10"], name="cold"),
    Task("next_item", "ml-1m", [FULL_HR, FULL], ["transitions"]),
]


def table_rows(task, runs, rivals):
    """The interval is of the paired difference by users, for the mean of the seeds."""
    for name in task.metrics:
        ours = [Metric(*map(np.array, run[name])) for run in runs]
        theirs = {rival: Metric(*map(np.array, found[name])) for rival, found in rivals.items() if name in found}
        best, means = max(theirs, key=lambda rival: theirs[rival].mean), pd.Series([each.mean for each in ours])
        seed_mean = Metric(np.mean([each.totals for each in ours], axis=0), ours[0].counts)
        _, low, high = compute_difference(*build_ratios({"ranker": seed_mean, "baseline": theirs[best]}).values())
        yield {
            "Task": f"`{task.name}`, {task.log}",
            "Metric": name,
            "Ranker": f"{means.mean():.4f}" + (f" ± {means.std():.4f}" if runs[1:] else ""),
            "Best baseline": f"`{best}` {theirs[best].mean:.4f}",
            "Ratio": f"{means.mean() / theirs[best].mean:.3f}",
            "Lead, 95%": f"{low:+.4f} to {high:+.4f}",
            "Seeds": len(runs),
            "CPU s": round(np.mean([run["seconds"] for run in runs])),
        }


def main():
    options = arguments(__doc__, logs="data", out="runs/ranking.json", only="", seeds=3)
    out, rows = Path(options.out), []
    out.parent.mkdir(parents=True, exist_ok=True)
    kept = json.loads(out.read_text()) if out.exists() else {}

    def once(task, what, compute):
        if (key := f"{task.name} {task.log} {what}") not in kept:
            if not hasattr(task, "bench"):
                task.open(Path(options.logs))
            kept[key] = compute()
            out.with_suffix(".tmp").write_text(json.dumps(kept, default=np.ndarray.tolist))
            out.with_suffix(".tmp").replace(out)
        return kept[key]

    def trial(task, seed):
        started = time.process_time()
        ranker = task.fit(seed)
        return {"seconds": time.process_time() - started} | task.measure(ranker)

    for task in TASKS:
        if not options.only or {task.name, task.log, f"{task.name}:{task.log}"} & set(options.only.split(",")):
            rivals = once(task, "baselines", task.rivals)
            runs = [once(task, seed, lambda task=task, seed=seed: trial(task, seed)) for seed in range(options.seeds)]
            rows += table_rows(task, runs, rivals) if runs else []
    print_markdown(rows)


if __name__ == "__main__":
    with threads(1):
        main()
