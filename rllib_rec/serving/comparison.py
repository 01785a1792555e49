"""Paired comparisons of a new model with the one that it would replace. `export` rejects a clear loss."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.ranking_update import updated
from rllib_rec.algorithms.updating import carry_actor
from rllib_rec.blocks import threads
from rllib_rec.config import Config
from rllib_rec.data.dataset import before_test, prepare
from rllib_rec.data.likes import logged_events
from rllib_rec.data.log import Log
from rllib_rec.data.split import Partition
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.holdout import Holdout
from rllib_rec.evaluation.intervals import build_ratios
from rllib_rec.evaluation.jackknife import compute_difference
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.models.ranker import Ranker
from rllib_rec.runs.run import Run
from rllib_rec.runs.starts import start_of
from rllib_rec.runs.trial import Trial
from rllib_rec.serving.catalogue import get_retired_mask
from rllib_rec.serving.recommender import Recommender
from rllib_rec.serving.winners import best_agent, current_agent, get_item_ids, load_or_compute

MIN_USER_COUNT = 20
NDCG, AUC, RETURN = "NDCG@10", "click AUC", "episode return"
METRIC_METHODS = {NDCG: Holdout.compute_ndcg, AUC: Holdout.compute_auc}


class MetricDifference(NamedTuple):
    previous: float
    new: float
    low: float
    high: float
    """`low` and `high` bound the 95% interval of `new - previous`."""
    user_count: int

    @classmethod
    def from_metrics(cls, previous: Metric, new: Metric) -> Self:
        ratios = build_ratios({"previous": previous, "new": new})
        _, low, high = compute_difference(ratios["new"], ratios["previous"])
        return cls(previous.mean, new.mean, low, high, int(np.count_nonzero(new.counts)))


class ModelComparison(NamedTuple):
    reference_name: str
    differences: dict[str, MetricDifference]

    @classmethod
    def from_metrics(cls, reference_name: str, metric_pairs: dict[str, Any]) -> Self:
        """Each pair is the reference's `Metric` and the new model's. One with too few users is skipped."""
        differences = {
            name: MetricDifference.from_metrics(Metric(*previous), Metric(*new))
            for name, (previous, new) in metric_pairs.items()
            if np.count_nonzero(Metric(*new).counts) >= MIN_USER_COUNT
        }
        return cls(reference_name, differences)

    @property
    def is_clearly_worse(self) -> bool:
        return any(difference.high < 0 for difference in self.differences.values())

    def describe(self) -> str:
        if not self.differences:
            return (
                f"The new model was not compared with {self.reference_name}: fewer than {MIN_USER_COUNT} users have "
                "a new held-out like."
            )
        is_clearly_better = any(difference.low > 0 for difference in self.differences.values())
        verdict = "clearly better than" if is_clearly_better else "not clearly different from"
        details = "; ".join(
            f"{name} {each.new:.4f} against {each.previous:.4f} for {each.user_count:,} users, "
            f"95% interval of the difference {each.low:+.4f} to {each.high:+.4f}"
            for name, each in self.differences.items()
        )
        verdict = "clearly worse than" if self.is_clearly_worse else verdict
        return f"On held-out rows the new model is {verdict} {self.reference_name}: {details}."


def measure_previous(
    previous: Recommender, log: Log, new_row_mask: np.ndarray, has_impressions: bool, config: Config
) -> dict[str, Any]:
    """The `reference` that a run stores: its test rows that `previous` has not seen, and its metric on them.

    Impressions hold only the items that were shown, so NDCG on them would favor the model that showed them.
    """
    row_indices = _get_test_rows(log, config)
    row_indices, metric_name = row_indices[new_row_mask[row_indices]], AUC if has_impressions else NDCG
    holdout = _build_holdout(log, row_indices, config)
    if np.count_nonzero(holdout.targets.like_counts) < MIN_USER_COUNT:
        return {}
    assert previous.agent.ranker is not None
    with threads(config.resources.cpus):
        metric = _measure_ranker(previous.agent.ranker, previous.items, holdout, log, metric_name)
    return {"row_indices": row_indices, "metric_name": metric_name, "metric": metric}


def compare_with_previous(run: Run, trial: Trial) -> ModelComparison:
    """With the model of `--from`. There are no differences for a run without one."""
    start = start_of(run.folder) or {}
    reference = start.get("reference", {})

    def measure_models() -> dict[str, Any]:
        log, (config, agent), metric_pairs = run.log(), best_agent(run, trial), dict[str, Any]()
        if metric_name := reference.get("metric_name"):
            metric = _measure_new_ranker(agent, log, reference["row_indices"], metric_name, config)
            metric_pairs[metric_name] = reference["metric"], metric
        if reference["compares_actors"]:
            metric_pairs[RETURN] = _measure_actors(Agent.from_arrays(config, start["agent"]), agent, log, config)
        return metric_pairs

    metric_pairs = load_or_compute(run, trial, "comparison", measure_models) if reference else {}
    return ModelComparison.from_metrics("the model of --from", metric_pairs)


def compare_refit(run: Run, trial: Trial, refitted: Ranker) -> ModelComparison:
    """With the winner, on the test rows. Only `refitted` has trained on them, so only a loss is evidence."""
    log = run.log()
    config, winner = current_agent(run, trial, log, through := before_test(log, run.config_of(trial)))
    assert winner.ranker is not None
    holdout = _build_holdout(log, _get_test_rows(log, config), config)
    rankers = [(winner.ranker, get_item_ids(Partition(log, config, through))), (refitted, log.items["item"])]
    with threads(config.resources.cpus):
        metrics = [_measure_ranker(*each, holdout, log, NDCG) for each in rankers if holdout.targets.liked.any()]
    return ModelComparison.from_metrics("the winner without --refit", {NDCG: metrics} if metrics else {})


def _measure_new_ranker(agent: Agent, log: Log, row_indices: np.ndarray, metric_name: str, config: Config) -> Metric:
    """It is brought up to date as for `export`, but without `row_indices`. So it lacks no row of the old model's."""
    ranker, item_ids = agent.ranker, get_item_ids(Partition(log, config, "train"))
    assert ranker is not None
    if before_test(log, config) != "train":
        dataset = prepare(log.take(np.delete(np.arange(len(log.user)), row_indices)), config, "test")
        ranker, item_ids = updated(ranker, item_ids, dataset, config), dataset.catalogue["item"]
    return _measure_ranker(ranker, item_ids, _build_holdout(log, row_indices, config), log, metric_name)


def _measure_actors(initial: Agent, new: Agent, log: Log, config: Config) -> list[Metric]:
    """The returns of the old actor and of the new policy, both on the new ranker and the same validation episodes."""
    dataset, previous = prepare(log, config), deepcopy(new)
    carry_actor(initial, previous, np.arange(dataset.items))
    previous.acting.fill_(True)
    user_count = config.evaluation.episode_users
    return [episode_returns(policy, dataset.validation, dataset, config, user_count) for policy in (previous, new)]


def _measure_ranker(ranker: Ranker, item_ids: Any, holdout: Holdout, log: Log, metric_name: str) -> Metric:
    return METRIC_METHODS[metric_name](holdout, ranker, Vocabulary(log.items["item"]).indices(item_ids))


def _get_test_rows(log: Log, config: Config) -> np.ndarray:
    """Indices into `log` of its last split, which is validation under `split.test`."""
    # A partition may drop repeated rows, so the indices are passed through it as a column.
    known = Partition(replace(log, position=np.arange(len(log.user))), config, "test")
    return np.asarray(known.logged(known.parts == known.parts.max()).position)


def _build_holdout(log: Log, row_indices: np.ndarray, config: Config) -> Holdout:
    target_mask = np.zeros(len(log.user), bool)
    target_mask[row_indices] = True
    repeats = Partition(log, config, "train").repeats
    return Holdout.from_mask(logged_events(log, config.data), target_mask, repeats, get_retired_mask(log.items), config)
