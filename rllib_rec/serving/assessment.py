"""The table of `evaluate`: the only reader of the test part."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.data.dataset import before_test
from rllib_rec.data.split import Partition
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.env.learned.planning import evidence
from rllib_rec.evaluation.baselines import baseline
from rllib_rec.evaluation.bench import Bench
from rllib_rec.evaluation.intervals import POLICY, Result, comparison
from rllib_rec.evaluation.lists import ListSource, lists_for, read_lists
from rllib_rec.evaluation.metrics import list_metrics
from rllib_rec.evaluation.protocol import measure
from rllib_rec.runs.run import Location, Run
from rllib_rec.serving.winners import rivals

NOTES = {"supervised": "the ranker alone", "fixed_weights": "one action for every step"}


def in_turn(bench: Bench, names: Sequence[str]) -> dict[str, Result]:
    shown = track(names, "Tuning baselines", console=Console(stderr=True), transient=True)
    return {name: bench.result(name) for name in shown}


def assess(
    location: Location,
    trial: str | None = None,
    only: str | Sequence[str] | None = None,
    against: ListSource | None = None,
    baselines: Callable[[Bench, Sequence[str]], dict[str, Result]] = in_turn,
) -> pd.DataFrame:
    run = Run(location)
    chosen = run.winner(trial)
    named = [name for name in ([only] if isinstance(only, str) else only or ()) if name not in NOTES]
    # Mistakes come to light before the slow part.
    for name in named:
        baseline(name)
    lists = None if against is None else read_lists(against)
    config = on_this_machine(run.config_of(chosen))
    bench = Bench(run.log(), config)
    theirs = {} if lists is None else {"against": _judged(lists, bench)}

    dataset, test = bench.up_to_date, bench.test
    notes = NOTES | {POLICY: f"trial {chosen.id}, iteration {chosen.best(config.sweep.objective)['iteration']}"}
    policies = rivals(run, chosen, bench.log, only is None or "fixed_weights" in only)
    # A policy without its actor is its ranker: they share their metrics, and so differ by exactly 0.
    if isinstance(agent := policies[POLICY], Agent) and agent.ranker and not agent.acting:
        policies[POLICY] = agent.ranker
    metrics = {policy: measure(policy, test, dataset, config, len(test.users)) for policy in set(policies.values())}
    ours = {name: Result(metrics[policy], notes.get(name, "")) for name, policy in policies.items()}
    table = comparison(ours | theirs, baselines(bench, bench.applicable() if only is None else named))
    if bench.dataset is not dataset or config.split.test:
        table = table.assign(
            new_user_share=np.mean(test.history.lengths == 0),
            unknown_like_share=np.mean(test.positives.item >= dataset.items),
        )
    table.attrs |= {"objective": config.sweep.objective, "all_baselines": only is None}
    if finding := evidence(config.env, bench.dataset):
        table.attrs |= {"worth_planning": finding.worth_planning, "finding": str(finding)}
    return table


def _judged(frame: pd.DataFrame, bench: Bench) -> Result:
    users, items = Partition(bench.log, bench.config, before_test(bench.log, bench.config)).ids()
    cutoffs = bench.config.evaluation.cutoffs
    lists = lists_for(frame, Vocabulary(users.take(bench.test.users)), Vocabulary(items), max(cutoffs))
    return Result(list_metrics(lists.items, bench.test.positives, bench.up_to_date.items, cutoffs), lists.note)
