"""Off-policy estimates: their coverage where the truth is known, their error rate and power, and their speed."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import arguments, print_markdown
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.events import Events
from rllib_rec.evaluation.off_policy import ESTIMATORS, Impressions, estimates
from rllib_rec.evaluation.overlap import unseen
from rllib_rec.serving.estimation import estimate

KNOWN_SHARE, K = 0.3, 10
CLICK_RATE = 0.004


class Scenario(NamedTuple):
    """A simulated log. Every user has a random list from the policy and another from `against`."""

    row_count: int = 10_000
    user_count: int = 1000
    """0 makes each row a visitor of its own."""
    item_count: int = 80
    k: int = 10
    propensity_sigma: float = 0.0
    """Propensities are lognormal with this sigma."""
    activity_sigma: float = 0.0
    """So are the users' numbers of rows."""
    bot_fraction: float = 0.0
    """The fraction of rows from user 0."""
    bot_click_rate: float = CLICK_RATE
    """User 0 clicks at twice this rate on a random half of the items, and never on the others."""
    shown_fraction: float = 1.0
    """The fraction of the catalog that the logging policy can show."""
    listed_fraction: float = 1.0
    """The fraction of users whom `against` has a list for."""


SCENARIOS = {
    "3,000 rows": Scenario(3000),
    "10,000 rows": Scenario(),
    "100,000 rows": Scenario(100_000),
    "1,000,000 rows": Scenario(1_000_000),
    "k = 1": Scenario(30_000, k=1),
    "k = 50": Scenario(30_000, k=50),
    "2,000 items": Scenario(100_000, item_count=2000),
    "Skewed propensities": Scenario(30_000, propensity_sigma=1.5),
    "30 users of unequal activity": Scenario(30_000, 30, activity_sigma=1.5),
    "One bot, with 5% of the rows": Scenario(30_000, bot_fraction=0.05, bot_click_rate=0.1),
    "A visitor for each row": Scenario(30_000, 0),
    "Half the catalog never shown": Scenario(30_000, shown_fraction=0.5),
    "Lists for half the users": Scenario(30_000, listed_fraction=0.5),
}


def simulate_log(scenario, seed, lift=1.0):
    """Return impressions and lists. Items of the policy's lists have `lift` times the click rate of the others."""
    rng, row_count, item_count = np.random.default_rng(seed), scenario.row_count, scenario.item_count
    user_count, user = scenario.user_count or row_count, np.arange(row_count)
    if scenario.user_count:
        activity = rng.lognormal(0, scenario.activity_sigma, user_count)
        activity *= (1 - scenario.bot_fraction) / activity.sum()
        activity[0] += scenario.bot_fraction
        user = np.repeat(np.arange(user_count), rng.multinomial(row_count, activity))
    exposure = rng.lognormal(0, scenario.propensity_sigma, item_count)
    exposure[round(item_count * scenario.shown_fraction) :] = 0
    exposure /= exposure.sum()
    item = rng.choice(item_count, row_count, p=exposure)
    policy, against = (
        rng.permutation(item_count)[
            (rng.integers(item_count, size=(user_count, 1)) + np.arange(scenario.k)) % item_count
        ]
        for _ in range(2)
    )
    against[round(user_count * scenario.listed_fraction) :] = NO_ITEM
    rate = np.where((policy[user] == item[:, None]).any(1), lift * CLICK_RATE, CLICK_RATE)
    if scenario.bot_fraction:
        rate[user == 0] = 2 * scenario.bot_click_rate * rng.integers(2, size=item_count)[item[user == 0]]
    draws = np.bincount(user, minlength=user_count).astype(float)
    rows = Impressions(user, item, rng.random(row_count) < rate, exposure[item], draws)
    return rows, {"policy": policy, "against": against}


def detect_differences(scenario, log_count, lift=1.0):
    """Return the sign of each of the policy's intervals, of shape (log_count, estimator, comparator); 0 if it has 0."""
    signs = []
    for seed in range(log_count):
        policy = estimates(*simulate_log(scenario, seed, lift), ("against",))[: len(ESTIMATORS)]
        low, high = (policy[[f"over_logging_{end}", f"over_against_{end}"]].to_numpy() for end in ("low", "high"))
        signs.append((low > 0).astype(int) - (high < 0))
    return np.array(signs)


def measure_error_rates(name, log_count):
    """Power is measured on a quarter as many logs."""
    is_reported = detect_differences(SCENARIOS[name], log_count) != 0
    row = {"log": name, "worst interval": is_reported.mean(0).max(), "any interval": is_reported.any((1, 2)).mean()}
    for lift in (1.5, 3):
        signs = detect_differences(SCENARIOS[name], log_count // 4, lift)
        row[f"power at {lift}x"] = (signs[:, ESTIMATORS.index("snips"), 0] > 0).mean()
    return {column: value if column == "log" else f"{value:.1%}" for column, value in row.items()}


def coverage(path, logs, rows):
    """`path` has the likes of users who saw everything. Popularity, fitted to some of them, is judged on all."""
    frame, random = pd.read_csv(path), np.random.default_rng(0)
    likes = pd.crosstab(frame["user"], frame["item"]).to_numpy() > 0
    users, items = likes.shape
    given = likes & (random.random(likes.shape) < KNOWN_SHARE)
    user, item = given.nonzero()
    known = Events.from_rows(user, item, item >= 0, users)
    lists = np.argsort(np.where(given, 1, -given.sum(0)), axis=1, kind="stable")[:, :K]
    truth = np.take_along_axis(likes, lists, 1).mean()
    # Related to popularity, as a real system's are.
    chances = np.sqrt(given.sum(0) + 1) * random.lognormal(0, 0.7, items)
    chances /= chances.sum()
    tables = []
    for _ in range(logs):
        user, item = np.sort(random.integers(users, size=rows)), random.choice(items, rows, p=chances)
        log = Events(np.searchsorted(user, np.arange(users + 1)), item, likes[user, item], propensity=chances[item])
        tables.append(estimates(unseen(log, known), {"popularity": lists})[:3])
    return [
        {
            "rows": rows,
            "effective rows": round(table["effective_rows"].mean()),
            "propensities": f"1 to {chances.max() / chances.min():.0f}",
            "estimator": estimator,
            "truth": f"{truth:.3f}",
            "bias": f"{table['value'].mean() - truth:+.4f}",
            "RMSE": f"{np.sqrt(np.mean((table['value'] - truth) ** 2)):.4f}",
            "covered": f"{np.mean((table['low'] <= truth) & (truth <= table['high'])):.1%}",
        }
        for estimator, table in pd.concat(tables).groupby("estimator", sort=False)
    ]


def speed(run, path, rows, baselines):
    """On a file of `rows` drawn from the random impressions at `path`. The baselines are tuned beforehand."""
    frame = pd.read_csv(path)
    settings, file = {"data.propensity": 1 / frame["item"].nunique()}, f"{run}/impressions.csv"
    table = estimate(run, path, settings=settings, only=baselines)
    print(table.attrs["sentence"])
    print_markdown(table.round(4))
    frame.sample(rows, replace=True, random_state=0).to_csv(file, index=False)
    for only in ([], baselines):
        started = time.process_time()
        models = estimate(run, file, settings=settings, only=only)["model"].nunique()
        print(f"{rows:,} impressions, {models} models: {time.process_time() - started:.1f} CPU seconds")


if __name__ == "__main__":
    options = arguments(__doc__, likes="", logs=200, run="", impressions="", baselines="random,popularity,ease")
    if options.likes:
        print_markdown([row for rows in (20_000, 100_000) for row in coverage(options.likes, options.logs, rows)])
    if not (options.likes or options.run):
        print_markdown([measure_error_rates(name, options.logs) for name in SCENARIOS])
    if options.run:
        speed(options.run, options.impressions, 1_000_000, options.baselines.split(","))
