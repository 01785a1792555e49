"""What RL adds under each user model: the tables of docs/results.md, on test users whom training never saw.

It needs no Ray. Each result is kept under --out, so the benchmark goes on from whatever is there.
"""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

from benchmarks import informed
from benchmarks.common import arguments, print_markdown
from benchmarks.faithfulness import faithfulness
from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.fixed_weights import FixedWeights, search_weights
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.blocks import threads
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.sources import load_log
from rllib_rec.evaluation.baselines.linucb import LinUcb
from rllib_rec.evaluation.episodes import episode_returns, episode_steps
from rllib_rec.runs.files import read_tree, write_tree
from rllib_rec.runs.folder import Folder

MODELS = ("fatigue", "boredom", "discovery")
TD3 = {"critic.twin": True, "ddpg.policy_delay": 2, "ddpg.target_noise": 0.1}
# Gaussian noise of a given sigma has less spread than OU noise, so its grid is higher.
NOISES = {
    "no noise": [{"noise.sigma": 0}],
    "Gaussian": [{"noise.theta": 1, "noise.sigma": sigma} for sigma in (0.06, 0.12, 0.24)],
    "OU": [{"noise.sigma": sigma} for sigma in (0.04, 0.08, 0.16)],
    "OU, gamma 0": [{"ddpg.gamma": 0}],
}
ALGORITHMS = {"ddpg": {}, "td3": TD3, "ppo": {"algorithm": "ppo"}, "dqn": {"algorithm": "dqn"}}
RARE = 0.01
# The comparisons are of shorter trials. Only discovery goes on improving after these.
ITERATIONS, SECONDS = {"fatigue": 2, "boredom": 2, "discovery": 5}, {"fatigue": 10, "boredom": 10, "discovery": 30}


class World:
    def __init__(self, out, name, data):
        self.out, self.data = out / name, data
        config = self.config("fatigue")
        log = load_log(config.data)
        self.dataset, self.test = prepare(log, config), prepare_test_cases(log, config)

    def config(self, model, changes=None):
        return load_config(model, self.data | {"search": {}} | (changes or {}))

    def kept(self, compute, *key):
        path = self.out / ("-".join(map(str, key)).translate(str.maketrans("", "", "{}' ")).replace(":", "=") + ".json")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def loop(self, config, ranker_first=True):
        """As in a sweep, trials share each seed's ranker. Unless it is trained first, the trial is just a sweep's."""
        loop = LocalLoop(config, self.dataset)
        loop.trainer.share_ranker(Folder.at(self.out / "rankers"))
        if ranker_first:
            for _ in range(self.config("fatigue").train.iterations):
                loop.trainer.ranking.iterate()
            loop.trainer.ranking = None
        return loop

    def ranker_seconds(self, seed):
        def compute():
            started = time.process_time()
            self.loop(self.config("fatigue", {"seed": seed}))
            return time.process_time() - started

        return self.kept(compute, "ranker", seed)

    def tested(self, policy, config):
        steps = list(episode_steps(policy, self.test, self.dataset, config))
        shown = np.concatenate([step.item[playing] for step, playing in steps])
        returns = sum(step.reward for step, _ in steps)
        return {"return": float(returns.mean()), "rare": float(np.mean(self.dataset.like_rate[shown] < RARE))}

    def trial(self, model, seed, changes=None, seconds=None):
        """The best checkpoint on validation, of the config's iterations or of those that start within `seconds`."""

        def compute():
            config = self.config(model, {"seed": seed} | (changes or {}))
            ranker_seconds, loop = self.ranker_seconds(seed), self.loop(config, ranker_first=bool(changes))
            started, best = time.process_time(), {"validation": -np.inf}
            for _ in range(1000 if seconds else config.train.iterations):
                loop.iterate()
                agent, users = loop.trainer.served, config.evaluation.episode_users
                score = episode_returns(agent, self.dataset.validation, self.dataset, config, users).mean
                if score > best["validation"]:
                    best, arrays = {"validation": score}, agent.arrays()
                if seconds and time.process_time() - started > seconds:
                    break
            best |= {"steps": loop.steps, "seconds": time.process_time() - started, "ranker seconds": ranker_seconds}
            agent = Agent.from_arrays(config, arrays)
            if agent.explainer:
                best["critic"] = faithfulness(agent, self.test, self.dataset, config)
                write_tree(Folder.at(self.out), f"agent-{model}-{seed}.safetensors", arrays)
            return best | self.tested(agent, config)

        return self.kept(compute, model, seed, changes or "", seconds or "")

    def fixed(self, model, seed):
        """With the ranker and the learned signals of DDPG's trial, and as many steps."""

        def compute():
            config, steps = self.config(model, {"seed": seed}), self.trial(model, seed)["steps"]
            arrays = read_tree(Folder.at(self.out), f"agent-{model}-{seed}.safetensors")
            space = Agent.from_arrays(config, arrays).space
            return self.tested(FixedWeights(space, search_weights(space, self.dataset, config, steps)), config)

        return self.kept(compute, model, seed, "fixed")

    def alone(self, model, seed, changes=None):
        config = self.config(model, {"seed": seed} | (changes or {}))
        return self.kept(
            lambda: self.tested(self.loop(config).trainer.agent.ranker, config), model, seed, changes or "", "alone"
        )

    def informed(self, model):
        def compute():
            config, middle = self.config(model), np.median(LinUcb.grid(self.dataset)["variance"])
            chances = [LinUcb(self.dataset, variance) for variance in (middle / 2, middle, 2 * middle)]
            return self.tested(informed.tuned(model, chances, self.dataset, config), config)

        return self.kept(compute, model, "informed")


def spread(results, name="return", digits=2):
    values = pd.Series([each[name] for each in results])
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")


def paired(results, others):
    """The mean difference between runs of the same seed, with its 95% interval."""
    gaps = [own["return"] - other["return"] for own, other in zip(results, others, strict=True)]
    if len(gaps) < 2 or not any(gaps):
        return ""
    low, high = scipy.stats.ttest_1samp(gaps, 0).confidence_interval()
    return f"{np.mean(gaps):+.2f} ({low:+.2f} to {high:+.2f})"


def main_row(world, model, seeds):
    trials, fixed = ([run(model, seed) for seed in seeds] for run in (world.trial, world.fixed))
    return {
        "User model": f"`{model}`",
        "Ranker alone": spread([world.alone(model, seed) for seed in seeds]),
        "`fixed_weights`": spread(fixed),
        "DDPG": spread(trials),
        "DDPG less `fixed_weights`": paired(trials, fixed),
        "`informed`": spread([world.informed(model)]),
        "Rare items": spread(trials, "rare", 3),
        "CPU seconds": f"{np.mean([each['seconds'] + each['ranker seconds'] for each in trials]):.0f}",
        "Critic's error": ", ".join(
            f"{name} {value:.2f}" for name, value in pd.DataFrame(each["critic"] for each in trials).mean().items()
        ),
    }


def compared(world, model, seeds, variants, against, shared, seconds=None):
    """Each variant at the best of its grid on the first seed's validation."""
    results, chosen = {}, {}
    for name, grid in variants.items():
        chosen[name] = max(grid, key=lambda each: world.trial(model, 0, shared | each, seconds)["validation"])
        results[name] = [world.trial(model, seed, shared | chosen[name], seconds) for seed in seeds]
    return [
        {
            "User model": f"`{model}`",
            "Variant": name,
            "Return": spread(own),
            f"Over {against}": paired(own, results[against]),
        }
        | {"Steps": spread(own, "steps", 0), "Settings": chosen[name] or ""}
        for name, own in results.items()
    ]


def main():
    options = arguments(
        __doc__,
        logs="data",
        out="runs/planning",
        parts="main,kuairec,slates,noise,algorithms",
        models=",".join(MODELS),
        seeds=5,
        device="cpu",
    )
    logs, out, seeds, models = Path(options.logs), Path(options.out), range(options.seeds), options.models.split(",")
    device = {"resources.device": options.device, "resources.gpus": int(options.device == "cuda")}
    movielens = cache(lambda: World(out, "ml-1m", device | {"data.source": str(logs / "ml-1m")}))
    short = {model: {"critic.combiner": "none", "train.iterations": ITERATIONS[model]} for model in MODELS}
    for part in options.parts.split(","):
        if part == "main":
            rows = [main_row(movielens(), model, seeds) for model in models]
        elif part == "kuairec":
            data = {"data.source": str(logs / "kuairec/likes.csv.gz"), "data.items": str(logs / "kuairec/items.csv")}
            rows = [main_row(World(out, "kuairec", device | data), "boredom", seeds)]
        elif part == "slates":
            changes = short["fatigue"] | {"env.slate": 5}
            results = {
                name: [run("fatigue", seed, changes) for seed in seeds]
                for name, run in [("Ranker's top 5", movielens().alone), ("DDPG", movielens().trial)]
            }
            rows = [{name: spread(own) for name, own in results.items()}]
        elif part == "noise":
            rows = [
                row for model in models for row in compared(movielens(), model, seeds, NOISES, "Gaussian", short[model])
            ]
        else:
            variants = {name: [changes] for name, changes in ALGORITHMS.items()}
            quick = {"critic.combiner": "none", "train.steps_per_iteration": 51_200}
            rows = [
                row
                for model in models
                for row in compared(movielens(), model, seeds, variants, "ddpg", quick, SECONDS[model])
            ]
        print_markdown(rows)


if __name__ == "__main__":
    with threads(1):
        main()
