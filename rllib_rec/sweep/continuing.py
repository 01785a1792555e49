"""`train --from`: the settings, the log and the first weights of a run that goes on from an earlier model."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.algorithms.ranking_update import started_from
from rllib_rec.algorithms.updating import carry_actor
from rllib_rec.config import Config
from rllib_rec.config.data import DATAFRAME, Columns, Data
from rllib_rec.config.section import Section
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.log import Log
from rllib_rec.data.merging import hash_rows, is_server_log, label_rows, merge_logs
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import Partition
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError
from rllib_rec.runs.run import Location
from rllib_rec.serving.comparison import measure_previous
from rllib_rec.serving.loading import load
from rllib_rec.serving.origins import read_origin
from rllib_rec.serving.winners import get_item_ids

NO_SOURCE = "The model does not say where its log is: give the newer log with --data."

logger = logging.getLogger(__name__)


class Continuation:
    """Call `merge_log`, and then `start` with its results."""

    def __init__(self, location: Location) -> None:
        self.location, self.origin = location, read_origin(location)

    def settings(self, has_data: bool) -> dict[str, Any]:
        """Those that differ from their defaults. Without a length, or a test file, whose rows a newer log has."""
        config = self.origin.config
        if not has_data and config.data.source in ("", DATAFRAME):
            raise UserError(NO_SOURCE)
        dropped = {
            "train": {"iterations"},
            "split": {"test"},
            "data": {"items"} if config.data.items == DATAFRAME else set(),
        }
        return config.model_dump(exclude=dropped, exclude_defaults=True)

    def merge_log(self, config: Config, frame: pd.DataFrame | pa.Table | None) -> tuple[Config, Log]:
        """`config` with the model's inferred settings, and the model's rows with those of `config.data.source`."""
        known, config = self.origin.known, self._inherit_settings(config)
        if config.data.source == "synthetic" != self.origin.config.data.source:
            raise UserError(NO_SOURCE)
        settings = config.data
        if is_server_log(settings.source):
            settings = _reset_inherited(settings, self.origin.config.data)
        newer = load_log(settings, frame, known.log.items["item"])
        if (Vocabulary(known.log.items["item"]).indices(newer.items["item"])[newer.item] < 0).all():
            raise UserError(
                "The log has none of the model's items: give a newer log of the same items, or leave out --from."
            )
        if _has_binary_clicks(newer) and isinstance(settings.like_above, float) and settings.like_above >= 1:
            settings = settings.model_copy(update={"like_above": 0.0})
            newer = replace(newer, reading=f"{newer.reading} Its ratings are 0/1 clicks, so each 1 is a like.")
        # Under `data.like_above=all` the merged log has no unclicked impressions.
        keeps_impressions = not settings.like_events and config.data.like_above != "all"
        self.has_impressions = keeps_impressions and _has_binary_clicks(newer)
        log, self.new_row_mask = merge_logs(
            label_rows(known.log, known.config.data), label_rows(newer, settings), config.data
        )
        return config, replace(log, reading=f"{newer.reading} {self._describe_merge(log, newer, config.data)}")

    def _inherit_settings(self, config: Config) -> Config:
        """Fill in what `config` leaves unset and the model inferred, or was told, about its log."""
        previous, agent = self.origin.config, self.origin.agent
        # Where the user sets one of the two, the other must not contradict it.
        repeat_rule = {
            "repeats": agent.repeats or bool(config.data.session_repeats),
            "session_repeats": agent.session_repeats and config.data.repeats is not False,
        }
        data = _fill_unset(config.data, dict(previous.data) | repeat_rule)
        sections = {
            "data": data.model_copy(update={"columns": _fill_unset(data.columns, dict(previous.data.columns))}),
            "split": _fill_unset(config.split, {"by": self.origin.known.split.by}),
            "sweep": _fill_unset(config.sweep, {"objective": previous.sweep.objective}),
        }
        return config.model_copy(update=sections)

    def _describe_merge(self, log: Log, newer: Log, settings: Data) -> str:
        sentences = [
            f"With the model's rows the log has {len(log.user):,} rows of {len(log.users):,} users, of which "
            f"{np.count_nonzero(self.new_row_mask):,} rows are new. data.repeats={str(settings.repeats).lower()}."
        ]
        if is_server_log(settings.source) and settings.like_above == "all" and not settings.like_events:
            sentences.append("Unclicked impressions are dropped, as data.like_above=all makes every row a like.")
        if dropped := [role for role in ("time", "session", "value") if role in newer.columns().keys() - log.columns()]:
            sentences.append(f"Columns not used, as the model's rows lack them: {', '.join(dropped)}.")
        if log.value is not None and (newer.value is None or self.origin.known.log.value is None):
            sentences.append("Rows without a value take the mean value of their item's likes.")
        return " ".join(sentences)

    def start(self, log: Log, dataset: Dataset, config: Config) -> tuple[Config, dict[str, Any]]:
        """The config with its length filled in; what `Trainer.go_on_from` takes, and the old model's `reference`."""
        old, here, known = self.origin.agent, on_this_machine(config), self.origin.known
        item_ids = get_item_ids(known)
        rows = Vocabulary(item_ids).indices(dataset.catalogue["item"])
        new = Agent(here, Agent.shape_of(dataset, here))
        if old.ranker is None or new.ranker is None:
            raise UserError(
                "The classic model cannot go on from another: leave out --from, or use model.encoder=taste."
            )

        if seen := _seen_share(known, log, config):
            logger.warning(
                f"The model has learned from {seen:.0%} of the likes that split.by={config.split.by} now holds out, "
                "and figures on those would flatter it. So its ranker is trained afresh. With split.by=time, and a log "
                "that has only grown, the ranker goes on too."
            )
            new.start_from(dataset, here)
        else:
            ranker = started_from(old.ranker, item_ids, dataset, here)
            new = Agent(here, new.shape | {"ranker": ranker.shape})
            new.start_from(dataset, here)
            new.space.ranker.load_state_dict(ranker.state_dict())  # type: ignore[union-attr]
        has_policy = _carry_policy(old, new, rows, self.origin.config, config)
        networks = self.origin.networks if has_policy else {}

        if has_policy and "iterations" not in config.train.model_fields_set:
            length = {"iterations": self.origin.iterations if seen else 1}
            config = config.model_copy(update={"train": config.train.model_copy(update=length)})
        reference = measure_previous(load(self.location), log, self.new_row_mask, self.has_impressions, here)
        reference["compares_actors"] = has_policy and bool(old.acting) and config.seeks_return
        start = {"agent": new.arrays(), "networks": networks, "iterations": self.origin.iterations}
        return config, start | {"reference": reference}


def _fill_unset[SectionType: Section](section: SectionType, values: dict[str, Any]) -> SectionType:
    """A value that equals the default still counts as set, so that nothing infers it again."""
    unset_keys = [key for key in values if key not in section.model_fields_set or getattr(section, key) is None]
    return section.model_copy(update={key: values[key] for key in unset_keys if key != "items"})


def _reset_inherited(settings: Data, previous: Data) -> Data:
    """For the server's log, whose layout is fixed. Only the settings that differ from `previous` apply to it."""
    columns = {role: name for role, name in settings.columns if name != getattr(previous.columns, role)}
    overrides = {key: value for key, value in settings if value != getattr(previous, key)}
    fixed = {"source": settings.source, "items": settings.items, "repeats": settings.repeats, "like_above": 0.0}
    if settings.items:  # The items file shares the encoding, and the server writes only ASCII.
        fixed["encoding"] = settings.encoding
    return Data().model_copy(update=overrides | fixed | {"columns": Columns(**columns)})


def _has_binary_clicks(log: Log) -> bool:
    return log.rating is not None and set(pd.unique(log.rating)) == {0, 1}


def _carry_policy(old: Agent, new: Agent, rows: np.ndarray, before: Config, now: Config) -> bool:
    """Returns whether the settings allowed it."""
    sizes = [(each.algorithm, each.signals, each.critic, each.env.steps) for each in (before, now)]
    if sizes[0] != sizes[1]:
        logger.warning("algorithm, signals, critic or env.steps differs from the model's, so the policy starts afresh.")
        return False
    carry_actor(old, new, rows)
    if (
        new.explainer
        and old.explainer
        and new.features == old.features
        and new.shape["categories"] == old.shape["categories"]
    ):
        new.explainer.load_state_dict(old.explainer.state_dict() | {"traits": new.explainer.traits})
    return True


def _seen_share(known: Partition, log: Log, config: Config) -> float:
    """Of the likes that are not among the new run's training rows, the share that the model was trained on."""
    whole, training = (Partition(log, config, part) for part in ("test", "train"))
    # All three need the same key, though `data.repeats` may differ between the model and the new run.
    use_time = whole.repeats and log.time is not None
    likes, training_likes, seen_likes = (_hash_likes(each, use_time) for each in (whole, training, known))
    held_out = likes[~likes.isin(training_likes)]
    return float(held_out.isin(seen_likes).mean()) if len(held_out) else 0.0


def _hash_likes(known: Partition, use_time: bool) -> pd.Index:
    """By the ids of the user and the item."""
    likes, log = known.rows.likes(), known.log
    users, items = (pd.util.hash_array(ids.to_numpy()) for ids in (log.users["user"], log.items["item"]))
    return pd.Index(hash_rows(users[likes.owner], items[known.order[likes.item]], likes.time if use_time else None))
