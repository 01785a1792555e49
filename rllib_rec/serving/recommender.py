"""A trained policy behind the log's own ids."""

import copy
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from rllib_rec.algorithms.agent import Agent
from rllib_rec.arrays import to_numpy
from rllib_rec.blocks import in_blocks, threads
from rllib_rec.config import Config
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.log import Log
from rllib_rec.data.split import Partition
from rllib_rec.data.vocabulary import Vocabulary, id_text
from rllib_rec.errors import UserError, printable
from rllib_rec.policy import Policy, Slate, best_items
from rllib_rec.runs.output import save_tables
from rllib_rec.serving.arguments import Answers, Id, Ids, answer_pairs, answers_by_user, is_one, listed, whole_count
from rllib_rec.serving.catalogue import Catalogue, unknown_ids
from rllib_rec.serving.everyone import everyones_lists
from rllib_rec.serving.explanation import Comparison, explain_choice
from rllib_rec.serving.items import with_items
from rllib_rec.serving.shortlists import Job, joined
from rllib_rec.serving.visits import NEW_USER, Histories, Visit

logger = logging.getLogger(__name__)


class Recommender:
    """A known user is served from all their rows in the log; `feedback` is `(item, liked)` pairs, oldest first."""

    def __init__(self, config: Config, agent: Agent, log: Log) -> None:
        self.config, self.agent, self.catalogue = config, agent, Catalogue(log.items)
        known = Partition(log, config, "test")
        repeats = known.repeats if agent.repeats is None else agent.repeats
        self.histories = Histories(known.rows, repeats, config.env.steps, agent.plans)
        self._repeat_rule: dict[str, Any] = {"repeats": repeats, "session_repeats": agent.session_repeats}
        self._users = Vocabulary(log.users["user"])

    @property
    def users(self) -> pa.Array:
        return self._users.ids

    @property
    def items(self) -> pa.Array:
        return self.catalogue.vocabulary.ids

    def recommend(
        self,
        user: Ids | None = None,
        feedback: Answers = None,
        k: int = 10,
        exclude: Ids | None = None,
        only: Ids | None = None,
        where: str | None = None,
    ) -> pd.DataFrame:
        """A list of `k` items, if so many are allowed: `item`, `score` and, if known, `title`.

        `.attrs` has `new_user`, and the `unknown_items` that were passed over. For a list of users, the table starts
        with `user` and `rank`, and `.attrs` has `new_users`.
        """
        if not is_one(user):
            return self._recommend_many(listed(user, "user"), feedback, whole_count(k), exclude, only, where)  # type: ignore[arg-type]
        visit = self.visit(user, feedback, exclude, only, where)  # type: ignore[arg-type]
        with threads(1):
            (items,), (scores,), _ = self.slate([visit], whole_count(k))
        table = self.catalogue.frame(items[items != NO_ITEM], scores[items != NO_ITEM])
        table.attrs = visit.notes
        return table

    def _recommend_many(self, users: list[Id], feedback: Answers, k: int, *filters: Ids | None) -> pd.DataFrame:
        if not users:
            raise UserError("The list of users is empty.")
        ids, answers = [*map(id_text, users)], {id_text(user): own for user, own in answers_by_user(feedback).items()}
        if answers.keys() - ids:
            raise UserError("The feedback has rows of a user who is not in the list of users.")
        mask, unknown = self.catalogue.mask(*filters)  # type: ignore[arg-type]
        visits = [
            self.visit(user, answers.get(text))._replace(mask=mask) for user, text in zip(users, ids, strict=True)
        ]
        lists = in_blocks(lambda block: self.slate([visits[row] for row in block], k)[:2], len(ids), len(self.items))
        rows, ranks, items, scores = _long(*joined(lists))
        table = pd.DataFrame({"user": pd.array(ids, "str")[rows], "rank": ranks})
        table = table.join(self.catalogue.frame(items, scores))
        table.attrs = {
            "new_users": [text for text, visit in zip(ids, visits, strict=True) if visit.user == NEW_USER],
            "unknown_items": [*dict.fromkeys([each for visit in visits for each in visit.unknown_items] + unknown)],
        }
        return table

    def recommend_all(
        self,
        k: int = 10,
        exclude: Ids | None = None,
        only: Ids | None = None,
        where: str | None = None,
        exact: bool = False,
    ) -> Iterator[pa.Table]:
        """Every user's list, some thousands of users at a time: `user`, `rank`, `item`, `score`, `title`.

        Unless `exact`, a very large job goes through shortlists, and up to 1% of its lists miss an item.
        """
        k, (mask, unknown) = whole_count(k), self.catalogue.mask(exclude, only, where)
        if unknown:
            logger.warning(printable(f"Unknown items were passed over: {', '.join(unknown):.500}"))
        mask = self.catalogue.exclude_retired(mask)
        job = Job(self.agent, self.histories.rows, len(self.items), k, self.histories.repeats, mask)
        for start, lists in everyones_lists(job, exact):
            rows, ranks, items, scores = _long(*lists)
            labels = {name: ids.take(items) for name, ids in self.catalogue.labels.items()}
            leading = {"user": self.users.take(start + rows), "rank": ranks, "item": labels.pop("item")}
            yield pa.table(leading | {"score": scores} | labels)

    def write_all(
        self,
        path: str | Path,
        k: int = 10,
        exclude: Ids | None = None,
        only: Ids | None = None,
        where: str | None = None,
        exact: bool = False,
    ) -> None:
        """`recommend_all` to a new .csv, .json or .parquet file."""
        save_tables(self.recommend_all(k, exclude, only, where, exact), path)

    def likes(self, user: Id) -> pd.DataFrame:
        """What the user liked in the log, oldest first."""
        if (index := self._users.indices([user]))[0] == NEW_USER:
            raise UserError(f"The log has no user {id_text(user)!r}.")
        return self.catalogue.frame(self.histories.rows.take(index).likes().item)

    @torch.inference_mode()
    @threads(1)
    def score(self, user: Id | None, items: Ids, feedback: Answers = None) -> np.ndarray:
        """For the first position of a list, before any filter. Every id must be known; `user=None` is a new user."""
        visit = self.visit(user, feedback)
        if visit.user == NEW_USER and id_text(user):
            raise UserError(f"The log has no user {id_text(user)!r}. Pass user=None to score a new user.")
        if visit.unknown_items:
            raise UserError(f"The model has no item {visit.unknown_items[0]!r}. Remove it from `feedback`.")
        situation = self.histories.situation([visit], len(self.items))
        return to_numpy(self.agent.scores(*situation))[0, self.catalogue.indices(items)]

    @threads(1)
    def explain(
        self,
        user: Id | None = None,
        feedback: Answers = None,
        item: Id | None = None,
        versus: Id | None = None,
        above: Ids = (),
    ) -> pd.DataFrame:
        """Why `item` outscores `versus`: by default the best two for the place of a list that follows `above`.

        A row for each part of the gap and for each of the critic's features; `.attrs["sentence"]` says it in words.
        """
        if not self.agent.serves_new_users:
            raise UserError(
                "The classic model has no parts to explain by. Train with model.encoder=taste and "
                "critic.combiner=linear."
            )
        history, situation = self.histories.situation([visit := self.visit(user, feedback)], len(self.items))
        situation = situation._replace(above=self.catalogue.indices(above)[None, ::-1].copy())
        mask = self.catalogue.exclude_retired(None)
        slate = self.agent.slate(history, situation, 1, mask=mask, **self._repeat_rule)
        named = [None if given is None else int(self.catalogue.indices([given])[0]) for given in (item, versus)]
        spare = [
            each for each in best_items(slate.all_scores, 2, situation.user)[0][0] if each not in [*named, NO_ITEM]
        ]
        if named.count(None) > len(spare) or (item is not None and named[0] == named[1]):
            raise UserError("An explanation compares two different items: name them with --item and --versus.")
        pair = [int(spare.pop(0)) if index is None else index for index in named]
        table = explain_choice(self.agent, self.config, self.catalogue, Comparison(history, situation, pair))
        table.attrs |= visit.notes
        return table

    @threads(1)
    def similar(self, item: Id, k: int = 10) -> pd.DataFrame:
        """The other items whose learned vectors are closest to this one's. `score` is the cosine."""
        index = self.catalogue.indices([item])
        cosines = self._unit_vectors[index] @ self._unit_vectors.T
        cosines[0, index] = cosines[0, torch.tensor(self.catalogue.retired_mask)] = -np.inf
        (items,), (scores,) = best_items(cosines, whole_count(k), index)
        return self.catalogue.frame(items[items != NO_ITEM], scores[items != NO_ITEM])

    @cached_property
    def _unit_vectors(self) -> torch.Tensor:
        return torch.nn.functional.normalize(self.agent.item_vectors()[: len(self.items)].detach())

    @threads(1)
    def with_items(self, frame: pd.DataFrame | pa.Table) -> Self:
        """A recommender that also knows these items, by the columns that the items file had. This one is unchanged."""
        new = copy.copy(self)
        vars(new).pop("_unit_vectors", None)
        new.agent, new.catalogue = with_items(self.agent, self.config, self.catalogue, frame)
        return new

    def visit(
        self,
        user: Id | None = None,
        feedback: Answers = None,
        exclude: Ids | None = None,
        only: Ids | None = None,
        where: str | None = None,
    ) -> Visit:
        """A request in the model's indices. An unknown user is a new one, and unknown items are passed over."""
        if not is_one(user):
            raise UserError("Give one user here.")
        index = int(self._users.indices([user])[0])
        if index == NEW_USER and not self.agent.serves_new_users:
            raise UserError(
                "The classic model knows only the users of its log: give --user with one of them, "
                "or train with model.encoder=taste."
            )
        pairs = answer_pairs(feedback)
        items = self.catalogue.vocabulary.indices(ids := [item for item, _ in pairs])
        answers = [(item, liked) for item, (_, liked) in zip(items.tolist(), pairs, strict=True) if item >= 0]
        mask, unknown = self.catalogue.mask(exclude, only, where)
        return Visit(index, answers, mask, [*dict.fromkeys(unknown_ids(ids, items) + unknown)])

    @torch.inference_mode()
    def slate(self, visits: Sequence[Visit], k: int, policy: Policy | None = None) -> Slate:
        """The lists of many visits at once, made as evaluation makes them."""
        mask, items = None, len(self.items)
        if any(visit.mask is not None for visit in visits):
            mask = np.stack([np.zeros(items, bool) if visit.mask is None else visit.mask for visit in visits])
        history, feedback = self.histories.situation(visits, items)
        mask = self.catalogue.exclude_retired(mask)
        return (policy or self.agent).slate(history, feedback, k, mask=mask, **self._repeat_rule)


def _long(items: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lists as a row for each recommendation: whose it is, its rank, its item and its score."""
    rows, places = np.nonzero(items != NO_ITEM)
    return rows, places + 1, items[rows, places], scores[rows, places]
