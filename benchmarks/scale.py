"""Time and peak memory of the commands on large synthetic logs, beside those of release 0.1.0."""

import contextlib
import io
import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

import rllib_rec
from benchmarks.common import against, command, in_turns

RELEASE, RIVAL = "e556c30", "Release 0.1.0"
BUDGET = {"train.iterations": 1, "train.steps_per_iteration": 6400, "train.plays": "always"}


class Side:
    """The package in the folder `code`, with a run on a log of this size."""

    def __init__(self, code, run, **size):
        self.code, self.run, self.watched = code, run, {}
        self.log = {f"data.synthetic.{name}": count for name, count in size.items()}
        self.seconds("train", "--out", run, settings=self.log | BUDGET)

    def seconds(self, *words, settings=None):
        """It also notes the peak of the proportional set sizes of the command and all that it starts."""
        environment = os.environ | {"RLLIB_REC_CACHE": str(self.run / "cache"), "PYTHONPATH": str(self.code)}
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command(*words, settings=settings), cwd=self.code, env=environment, stdout=2)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
                process.wait(1)
        assert process.wait() == 0
        self.watched[words[0]] = f"{(seconds := time.perf_counter() - started):.0f} s, {peak / 1e9:.1f} GB"
        return seconds

    def evaluation(self):
        shutil.rmtree(self.run / "cache", ignore_errors=True)
        return self.seconds("evaluate", self.run)

    def everyones_lists(self):
        (self.run / "all.parquet").unlink(missing_ok=True)
        return self.seconds("recommend", self.run, "--all", "--out", self.run / "all.parquet")

    def rows(self):
        return [{"Work": f"`{name}`", "Ours": figures} for name, figures in self.watched.items()]


def both_sides(folder, **size):
    root = Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", RELEASE], cwd=root, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "release", filter="data")
    for run in ("ours", "theirs"):
        shutil.rmtree(folder / run, ignore_errors=True)
    return Side(root, folder / "ours", **size), Side(folder / "release", folder / "theirs", **size)


def ten_million(given, folder):
    ours, theirs = both_sides(folder, rows=10_000_000, users=70_000, items=10_000)
    times = in_turns(given.turns, ours.evaluation, theirs.evaluation)
    yield against("`evaluate` with all baselines, 10 million rows", RIVAL, *times)
    yield from ours.rows()


def hundred_million(given, folder):
    ours, theirs = both_sides(folder, rows=100_000_000, users=1_000_000, items=100_000)
    yield against(
        "`recommend --all`, 100 million rows",
        RIVAL,
        *in_turns(given.turns, ours.everyones_lists, theirs.everyones_lists),
    )
    yield {"Work": "Of 10,000 of those lists, exact", "Ours": f"{exact_share(ours.run):.2%}"}
    ours.seconds("inspect", settings=ours.log)
    ours.evaluation()
    ours.seconds("report", ours.run)
    ours.seconds("export", ours.run, "--out", ours.run / "model")
    ours.seconds("explain", ours.run / "model", "--user", 1)
    yield from ours.rows()


def exact_share(run):
    model, lists = rllib_rec.load(run), pq.read_table(run / "all.parquet")["item"]
    users = np.random.default_rng(1).choice(len(model.users), 10_000, replace=False)
    exact, written = (
        model.recommend(model.users.take(users))["item"],
        lists.take((10 * users[:, None] + range(10)).ravel()),
    )
    return (exact.to_numpy() == written.to_numpy()).reshape(-1, 10).all(1).mean()
