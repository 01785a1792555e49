"""The `sessions` preset on a log with many sessions per user, served to the true simulated users.

The users leave when a category repeats, and like an item once per session. The simulator masks nothing here, so a
served list that repeats an item earns nothing for it.
"""

import numpy as np
import pandas as pd

from benchmarks import informed
from benchmarks.common import arguments, print_markdown
from benchmarks.sessions import Mediocre, trained
from rllib_rec.blocks import threads
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.sources import load_log
from rllib_rec.data.starts import Starts
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.env.playing import play
from rllib_rec.env.training import CatalogueEpisodes
from rllib_rec.evaluation.baselines.linucb import LinUcb
from rllib_rec.evaluation.episodes import episode_returns, held_out_episodes
from rllib_rec.serving.recommender import Recommender


def log_sessions(dataset, config, session_count, exponent, seed):
    """`session_count` sessions of each training user, with items sampled in proportion to popularity ** `exponent`."""
    rng, users, frames = np.random.default_rng(seed), np.flatnonzero(dataset.train.lengths), []
    episodes, policy = CatalogueEpisodes(dataset, config, len(users)), Mediocre(dataset, seed)
    policy.rates **= exponent
    item_ids, slots = dataset.catalogue["item"].to_numpy(), np.arange(len(users))
    for session in range(session_count):
        history = episodes.reset(slots, rng, Starts(users, np.zeros(len(users)), np.zeros(len(users), np.uint32)))
        for step, is_active in play(episodes, policy.scorer(history), slots, rng):
            columns = {"user": step.user, "session": session, "item": item_ids[step.item], "click": step.liked * 1}
            frames.append(pd.DataFrame(columns)[is_active])
    return pd.concat(frames).sort_values(["user", "session"], kind="stable")


def compute_served_returns(recommender, policy, cases, dataset, config):
    """The return of each user of `cases`, who is new to `recommender` and sends feedback after each item."""
    rng = np.random.default_rng(0)
    episodes = held_out_episodes(cases, dataset, config, rng)
    true_indices = Vocabulary(dataset.catalogue["item"]).indices(recommender.items)
    requests = [recommender.visit() for _ in cases.users]
    returns, is_active = np.zeros(len(requests)), np.ones(len(requests), bool)
    while is_active.any():
        items = recommender.slate(requests, 1, policy).items[:, 0]
        step, has_left, is_truncated = episodes.show(true_indices[items], rng)
        for request, item, liked in zip(requests, items.tolist(), step.liked.tolist(), strict=True):
            request.answers.append((item, liked))
        returns += step.reward * is_active
        is_active &= ~(has_left | is_truncated)
    return returns


def measure_seed(seed, options):
    true_config = load_config("boredom", {"search": {}, "seed": seed, "data.source": options.data})
    true_dataset = prepare(ratings := load_log(true_config.data), true_config)
    items = true_dataset.catalogue.select(["item", "genres"])
    config = load_config("sessions", {"search": {}, "seed": seed, "data.items": items})
    log = load_log(config.data, log_sessions(true_dataset, true_config, options.sessions, options.exponent, seed))
    agent = trained(config, prepare(log, config))
    recommender, cases = Recommender(config, agent, log), prepare_test_cases(ratings, true_config)
    variance = np.median(LinUcb.grid(true_dataset)["variance"])
    click_models = [LinUcb(true_dataset, variance * factor) for factor in (0.5, 1, 2)]
    oracle = informed.tuned("boredom", click_models, true_dataset, true_config)
    returns = {
        "Ranker alone": compute_served_returns(recommender, agent.ranker, cases, true_dataset, true_config),
        "Policy": compute_served_returns(recommender, agent, cases, true_dataset, true_config),
        "`informed`": episode_returns(oracle, cases, true_dataset, true_config, len(cases.users)).totals,
    }
    row = {"Seed": seed, "Rows": len(log.user), "Repeats": agent.repeats}
    row |= {name: f"{values.mean():.2f} ±{values.std() / len(values) ** 0.5:.2f}" for name, values in returns.items()}
    return row | {"Fraction of `informed`": f"{returns['Policy'].mean() / returns['`informed`'].mean():.0%}"}


if __name__ == "__main__":
    options = arguments(__doc__, data="ml-100k", sessions=12, exponent=3, seeds=3)
    with threads(1):
        for seed in range(options.seeds):
            print_markdown([measure_seed(seed, options)])
