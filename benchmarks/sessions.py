"""The round trip: log the sessions of simulated users, learn from that file alone, and return to the true users."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.common import arguments, print_markdown
from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.sources import load_log
from rllib_rec.data.starts import Starts
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.env.learned.planning import finding_of
from rllib_rec.env.playing import play
from rllib_rec.env.training import CatalogueEpisodes
from rllib_rec.env.user_models.base import UserModel
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.policy import Policy


class Tiring(UserModel):
    """Users whose fatigue shows in their clicks alone: each like comes true less often after similar items."""

    def reset(self, users, random):
        return np.zeros(users)

    def step(self, state, step, random):
        liked = step.liked & (random.random(len(state)) > step.sameness)
        return state, step._replace(liked=liked, reward=step.reward * liked)


USERS = {rule: {f"env.{rule}": True} for rule in ("fatigue", "boredom", "discovery")}
USERS |= {"tiring": {"env.responses": ["benchmarks.sessions:Tiring"]}, "unchanging": {}}


class Mediocre(Policy):
    """Draws each item in proportion to its likes, whoever the user."""

    def __init__(self, dataset, seed):
        self.rates, self.random = dataset.like_rate + 1e-4, np.random.default_rng(seed)

    def scorer(self, history):
        shape = len(history), len(self.rates)
        return lambda _: torch.from_numpy(-self.random.standard_exponential(shape, np.float32) / self.rates)


class Renumbered(Policy):
    """For new users of a world whose item `i` the policy knows as `index[i]`."""

    def __init__(self, policy, index):
        self.policy, self.index = policy, np.append(index, [len(index)])

    def scorer(self, history):
        scorer, index = self.policy.scorer(history), self.index
        return lambda feedback: scorer(feedback._replace(shown=index[feedback.shown]))[:, index[:-1]]


def logged_sessions(dataset, config, rows, seed):
    """Of the training users, who start afresh each time. The test users are in no log."""
    random, slots, frames = np.random.default_rng(seed), np.arange(256), []
    episodes, policy = CatalogueEpisodes(dataset, config, len(slots)), Mediocre(dataset, seed)
    ids, users = dataset.catalogue["item"].to_numpy(), np.flatnonzero(dataset.train.lengths)
    while (first := sum(map(len, frames))) < rows:
        starts = Starts(random.choice(users, len(slots)), np.zeros(len(slots)), np.zeros(len(slots), np.uint32))
        for step, playing in play(episodes, policy.scorer(episodes.reset(slots, random, starts)), slots, random):
            columns = {"user": step.user, "session": first + slots, "item": ids[step.item], "click": step.liked * 1}
            frames.append(pd.DataFrame(columns | {"value": step.reward})[playing])
    return pd.concat(frames).sort_values("session", kind="stable")


def trained(config, dataset):
    """The agent of the iteration with the best validation return."""
    loop, kept = LocalLoop(config, dataset), []
    for _ in range(config.train.iterations):
        loop.iterate()
        served = loop.trainer.served
        kept.append((episode_returns(served, dataset.validation, dataset, config, 500).mean, served.arrays()))
    print("Validation returns:", *(f"{pair[0]:.2f}" for pair in kept), flush=True)
    return Agent.from_arrays(config, max(kept, key=lambda pair: pair[0])[1])


def round_trip(rule, options):
    common = {"search": {}, "seed": options.seed, "train.iterations": options.iterations}
    common |= {"train.steps_per_iteration": options.steps}
    world = load_config("fatigue", common | {"data.source": options.data, "env.fatigue": False})
    world = load_config(world, USERS[rule])
    truth = prepare(ratings := load_log(world.data), world)
    with tempfile.TemporaryDirectory() as folder:
        log, items = Path(folder, "sessions.csv"), Path(folder, "items.parquet")
        logged_sessions(truth, world, options.rows, options.seed).to_csv(log, index=False)
        truth.catalogue.to_pandas()[["item", "genres"]].to_parquet(items)
        given = {"data.source": str(log), "data.items": str(items), "data.columns.value": "value"}
        config = load_config("sessions", common | given)
        dataset = prepare(load_log(config.data), config)
    print(rule, finding_of(dataset), flush=True)
    agent, test = trained(config, dataset), prepare_test_cases(ratings, world)
    index = Vocabulary(dataset.catalogue["item"]).indices(truth.catalogue["item"])
    policies = {"logging": Mediocre(truth, options.seed)}
    policies |= {"ranker alone": Renumbered(agent.ranker, index), "policy": Renumbered(agent, index)}
    if rule != "unchanging" and options.yardstick:
        policies["trained in the true model"] = trained(world, truth)
    returns = {name: episode_returns(each, test, truth, world, 10_000).totals for name, each in policies.items()}
    return {"users": rule} | {k: f"{v.mean():.2f} ±{v.std() / len(v) ** 0.5:.2f}" for k, v in returns.items()}


def real_log(path):
    config = load_config("sessions", {"data.source": path})
    started = time.process_time()
    dataset = prepare(log := load_log(config.data), config)
    CatalogueEpisodes(dataset, config, 1)
    print(f"{path}: {len(log.user):,} rows, {time.process_time() - started:.0f} CPU seconds. {finding_of(dataset)}")


if __name__ == "__main__":
    sizes = {"rows": 200_000, "iterations": 6, "steps": 51_200}
    options = arguments(__doc__, data="ml-100k", users=",".join(USERS), seed=0, yardstick=1, real="", **sizes)
    if options.real:
        real_log(options.real)
    else:
        for rule in options.users.split(","):
            print_markdown([round_trip(rule, options)])
