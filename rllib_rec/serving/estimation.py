"""`estimate`: the click rate that a model would have had on logged impressions, before it is shipped."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rllib_rec.algorithms.agent import Agent
from rllib_rec.config import Config
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import before_test, prepare
from rllib_rec.data.likes import logged_events
from rllib_rec.data.log import Log
from rllib_rec.data.merging import is_server_log
from rllib_rec.data.sources import load_log, with_data
from rllib_rec.data.split import Part, Partition
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError
from rllib_rec.evaluation.baselines import baseline
from rllib_rec.evaluation.bench import Bench
from rllib_rec.evaluation.intervals import POLICY
from rllib_rec.evaluation.lists import ListSource, lists_for, read_lists
from rllib_rec.evaluation.off_policy import ESTIMATORS, FEWEST_EFFECTIVE_ROWS, FEWEST_USERS, Impressions, estimates
from rllib_rec.evaluation.overlap import Overlap, Shown
from rllib_rec.policy import Policy
from rllib_rec.runs.folder import MODEL_RECORD, Folder
from rllib_rec.runs.logs import read_log
from rllib_rec.runs.run import Location, Run
from rllib_rec.serving.arguments import whole_count
from rllib_rec.serving.catalogue import get_retired_mask
from rllib_rec.serving.loading import load
from rllib_rec.serving.winners import current_agent

type LogSource = str | Path | pd.DataFrame | pa.Table
# Every model's lists are held in memory, each of shape (user_count, k).
MAX_LIST_ENTRIES = 100_000_000


def estimate(
    location: Location,
    log: LogSource,
    k: int = 10,
    settings: Mapping[str, Any] | None = None,
    against: ListSource | None = None,
    trial: str | None = None,
    only: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Off-policy estimates of the click rate of a uniform choice among each model's top `k`, with 95% intervals.

    `log` has the impressions with their propensities, and `settings` (`data.*`) say how to read it. A run's policy
    stands beside every baseline or `only` those named. `.attrs["sentence"]` says which rows were used.
    """
    k = whole_count(k)
    named = None if only is None else [only] if isinstance(only, str) else list(only)
    for name in named or ():
        baseline(name)
    theirs, folder = None if against is None else read_lists(against), Folder.at(location)
    if folder.read_json(MODEL_RECORD) is None:
        run = Run(folder)
        winner, trained_on = run.winner(trial), run.log()
        shown = _read(log, settings, config := run.config_of(winner))
        overlap, through = _held_out_if_logged(shown, trained_on, config)
        agent = current_agent(run, winner, trained_on, through)[1]
    elif named:
        raise UserError(f"{folder} is an exported model, which has no baselines: give the run's folder.")
    else:
        model, named, through = load(folder, trial), [], "test"
        shown, config, agent = _read(log, settings, model.config), model.config, model.agent
        overlap = Overlap(shown, Partition(read_log(folder), config, "test"))

    rows = overlap.unseen()
    sentence = _usable(rows, overlap, agent)
    _validate_list_size(len(overlap.users), min(k, len(overlap.items)))
    repeats = overlap.known.repeats if agent.repeats is None else agent.repeats
    build_lists = partial(overlap.lists, k=k, repeats=repeats, retired_mask=get_retired_mask(overlap.known.log.items))
    lists = {POLICY: build_lists(agent)}
    if agent.ranker:
        lists["supervised"] = build_lists(agent.ranker) if agent.acting else lists[POLICY]
    if theirs is not None:
        given = lists_for(theirs, Vocabulary(shown.log.users["user"]), overlap.items, k)
        lists["against"], sentence = given.items, f"{sentence} The other system has {given.note.split(';')[0]}."
    rivals = tuple(name for name in lists if name != POLICY)
    _require_enough(estimates(rows, {POLICY: lists[POLICY]}), k, sentence)  # Before the slow part.
    if named != []:
        fitted = _baselines(Bench(overlap.known.log, config), through, named)
        lists |= {name: build_lists(policy) for name, policy in fitted}
    table = estimates(rows, lists, rivals)
    sentence += _describe_withheld_ips(table)
    table.attrs |= {"sentence": sentence, "rows": len(rows.user), "left_out": len(shown.rows.item) - len(rows.user)}
    return table


def _read(source: LogSource, settings: Mapping[str, Any] | None, trained: Config) -> Shown:
    """The run's way of reading holds for its own file alone: on another, its threshold or propensity could mislead."""
    config, frame = with_data(load_config(None, settings), source)
    given = load_config(None, settings).model_dump(exclude_unset=True)
    if others := [section for section, values in given.items() if section != "data" and values]:
        raise UserError(f"The settings of `estimate` say how to read the impressions: give data.*, not {others[0]}.")
    # A warm-started run may name the server's log as its source, yet keep the settings of its first log.
    if frame is None and config.data.source == trained.data.source and not is_server_log(config.data.source):
        config = load_config({"data": trained.data.model_dump() | {"items": "none"}}, settings)
    log = load_log(config.data, frame)
    rows = logged_events(log, config.data)
    if rows.propensity is None:
        raise UserError(
            "The log has no propensities, and without the chance that each item had of being shown nothing can be "
            "estimated. Name their column with --set data.columns.propensity=COLUMN or, if the items were drawn "
            "uniformly at random, give one over their number as --set data.propensity=P."
        )
    if rows.liked.all():
        raise UserError(
            "Every row of the log is a click. An estimate needs the impressions that were not clicked too: name the "
            "column that tells them apart with --set data.columns.rating=COLUMN."
        )
    return Shown(log, rows)


def _held_out_if_logged(shown: Shown, log: Log, config: Config) -> tuple[Overlap, Part]:
    """The model as it is served; or as the test meets it, where the impressions hold the run's own test rows."""
    served = Overlap(shown, Partition(log, config, "test"))
    # `last` holds rows out for being likes, and so would a split of a log that has nothing else.
    if served.known.split.by != "last" and not served.known.rows.liked.all():
        tested = Overlap(shown, Partition(log, config, "validation"))
        if tested.holds_test_part():
            return tested, before_test(log, config)
    return served, "test"


def _baselines(bench: Bench, through: Part, named: list[str] | None) -> Iterator[tuple[str, Policy]]:
    """Fitted to the rows that the policy learned from."""
    updated = through == "test" and before_test(bench.log, bench.config) != "train"
    dataset = prepare(bench.log, bench.config, "test") if updated else bench.up_to_date
    for name in named or [name for name in bench.applicable() if not baseline(name).plays_episodes]:
        if lacking := baseline(name).lacks(dataset):
            raise UserError(f"The baseline {name} needs {lacking}.")
        yield name, bench.fitted(name, dataset)


def _usable(rows: Impressions, overlap: Overlap, agent: Agent) -> str:
    total, unknown = len(overlap.rows.item), np.count_nonzero(rows.item >= overlap.known.items)
    sentence = (
        f"{len(rows.user):,} of {total:,} rows are used; {total - len(rows.user):,} that the model was trained on are "
        f"left out. Of {len(overlap.users):,} users {overlap.new.sum():,} are new, and {unknown:,} rows show an item "
        "that the model does not know."
    )
    if not rows.click.any():
        raise UserError(f"No click is left to estimate from. {sentence} Give impressions from after the training log.")
    if overlap.new.any() and not agent.serves_new_users:
        raise UserError(f"The classic model serves only the users of its log: leave the others out. {sentence}")
    return sentence


def _validate_list_size(user_count: int, k: int) -> None:
    if user_count * k > MAX_LIST_ENTRIES:
        raise UserError(
            f"Lists of {k:,} items for {user_count:,} users exceed the limit of {MAX_LIST_ENTRIES:,} entries: "
            f"use a k of at most {MAX_LIST_ENTRIES // user_count:,}."
        )


def _require_enough(table: pd.DataFrame, k: int, sentence: str) -> None:
    policy = table.set_index(["model", "estimator"]).loc[POLICY].loc["snips"]
    if np.isnan(policy["value"]):
        raise UserError(
            f"Too few effective rows: the impressions that show an item of the policy's top {k} are worth "
            f"{policy['effective_rows']:.0f} equal rows, and an estimate needs {FEWEST_EFFECTIVE_ROWS}, from at least "
            f"{FEWEST_USERS} users. Give a longer log, one with more random exposure, or a larger -k. {sentence}"
        )


def _describe_withheld_ips(table: pd.DataFrame) -> str:
    """The weights average 1 if the propensities are right and each listed item could have been shown."""
    withheld = (
        table.dropna(subset="value").groupby("model", sort=False).filter(lambda rows: len(rows) < len(ESTIMATORS))
    )
    if withheld.empty:
        return ""
    means = ", ".join(
        f"{row.mean_weight:.2f} for {row.model}" for row in withheld.drop_duplicates("model").itertuples()
    )
    return (
        f" The weights average {means}, not 1: the propensities are off, or the log could not show some of the listed "
        "items. That biases ips by the same factor, so only snips and dr are given."
    )
