"""Which trials a sweep runs. A plan is written to the run folder before Tune hears of it."""

import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.sample import Domain

from rllib_rec.config import Config
from rllib_rec.config.loading import INTEGER_KEYS, SHAPE_THE_DATA, with_values
from rllib_rec.config.sweep import Range
from rllib_rec.errors import UserError
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import Trial
from rllib_rec.sweep.grid import sample_grid
from rllib_rec.sweep.progress import bars

DEFAULT_SETTINGS = 16
MAX_TRIALS = 100_000
LONG_PLAN = 1000
# Random draws that stand for the configurations that Optuna may propose.
OPTUNA_CHECK_COUNT = 256

Values = dict[str, Any]


def search_space(config: Config) -> dict[str, Domain]:
    """The searched keys, less the seed: seeds repeat a setting and are never chosen among."""
    return {key: _domain(key, values) for key, values in config.search.items() if key != "seed"}


def _domain(key: str, values: list[Any] | Range) -> Domain:
    if isinstance(values, list):
        return tune.choice(values)
    if key in INTEGER_KEYS:
        return (tune.lograndint if values.log else tune.randint)(int(values.low), int(values.high) + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def seeds(config: Config) -> list[int]:
    listed = config.search.get("seed")
    return listed if isinstance(listed, list) else list(range(config.seed, config.seed + config.sweep.seeds))


def _count_distinct_settings(config: Config) -> float:
    """Infinite if a range of floats is searched."""

    def count_values(key: str, values: list[Any] | Range) -> float:
        if isinstance(values, list):
            return len(values)
        return int(values.high) - int(values.low) + 1 if key in INTEGER_KEYS else math.inf

    return math.prod(count_values(key, values) for key, values in config.search.items() if key != "seed")


def setting_count(config: Config) -> int:
    limit = config.sweep.trials or (MAX_TRIALS + 1 if config.sweep.searcher == "grid" else DEFAULT_SETTINGS)
    count = int(min(_count_distinct_settings(config), limit))
    if count * len(seeds(config)) > MAX_TRIALS:
        raise UserError(f"The search has over {MAX_TRIALS:,} trials: limit it with sweep.trials.")
    return count


def drawn_settings(config: Config) -> Iterator[Values]:
    """The grid, a balanced sample of it, or random draws from the space. They are seeded and all different."""
    space, count = search_space(config), setting_count(config)
    if config.sweep.searcher != "grid":
        return itertools.islice(skip_duplicates(config, _draw_randomly(config)), count)
    axes = [domain.categories for domain in space.values()]
    points = sample_grid(axes, count, np.random.default_rng(config.seed))
    return (dict(zip(space, point, strict=True)) for point in points)


def _draw_randomly(config: Config) -> Iterator[Values]:
    space, rng = search_space(config), np.random.default_rng(config.seed)
    while True:
        yield {key: domain.sample(random_state=rng) for key, domain in space.items()}


def skip_duplicates(config: Config, candidates: Iterable[Values], planned: Iterable[Values] = ()) -> Iterator[Values]:
    """The `candidates` that differ, in a searched key other than the seed, from each other and from `planned`."""
    keys = list(search_space(config))

    def serialize_values(values: Values) -> str:
        return json.dumps([values.get(key) for key in keys])

    seen = set(map(serialize_values, planned))
    for values in candidates:
        if (serialized := serialize_values(values)) not in seen:
            seen.add(serialized)
            yield values


def iterate_possible_values(config: Config) -> Iterator[Values]:
    """The planned settings. Under Optuna, random draws that cover the keys that shape the data."""
    if config.sweep.searcher != "optuna":
        return drawn_settings(config)
    lists = {key: values for key, values in config.search.items() if isinstance(values, list)}
    shaping = {key: values for key, values in lists.items() if key.startswith(SHAPE_THE_DATA)}
    draws = _draw_randomly(config)
    covering = (next(draws) | dict(zip(shaping, point, strict=True)) for point in itertools.product(*shaping.values()))
    return itertools.chain(covering, itertools.islice(draws, OPTUNA_CHECK_COUNT))


def possible_configs(config: Config) -> Iterator[Config]:
    """Configs that cover what the trials will ask of the data; making them refuses bad combinations early."""
    return (with_values(config, values) for values in _told(iterate_possible_values(config), "Checking", config))


def plan_setting(run: Run, setting: int, values: Values, existing: set[str]) -> list[Trial]:
    """Write the setting's trials that are not in `existing`, one for each seed."""
    repeats = seeds(run.config)
    ids = {f"t{setting * len(repeats) + place:04d}": seed for place, seed in enumerate(repeats)}
    return [
        Trial.create(run.folder / "trials", trial_id, setting, values | {"seed": seed})
        for trial_id, seed in ids.items()
        if trial_id not in existing
    ]


def complete_plan(run: Run) -> None:
    """Write every trial that is already decided, which a crash may have cut short."""
    trials = run.trials()
    decided = {trial.setting: trial.planned for trial in trials if trial.planned}
    if run.config.sweep.searcher != "optuna":
        missing = (setting for setting in range(setting_count(run.config)) if setting not in decided)
        unplanned = skip_duplicates(run.config, drawn_settings(run.config), decided.values())
        decided |= dict(zip(missing, unplanned, strict=False))
    existing = {trial.id for trial in trials}
    for setting, values in _told(decided.items(), "Planning", run.config):
        plan_setting(run, setting, values, existing)


def _told[T](settings: Iterable[T], doing: str, config: Config) -> Iterator[T]:
    """A long search takes a while even to check and to write down."""
    if (count := setting_count(config)) * len(seeds(config)) < LONG_PLAN:
        yield from settings
        return
    print(f"{doing} {count * len(seeds(config)):,} trials. sweep.trials limits them.", file=sys.stderr, flush=True)
    with bars() as progress:
        yield from progress.track(settings, total=count, description=doing)


def tune_config(trial: Trial) -> dict[str, Any]:
    return {"trial": {"id": trial.id, "values": trial.values}}
