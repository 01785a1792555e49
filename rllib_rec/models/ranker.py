"""The supervised ranker. It holds nothing by user, so it serves users that it never saw."""

from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from rllib_rec.arrays import latest_first, product, rows_of, seeded, to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.config.members import member
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.item_features import describe_features, encode_features
from rllib_rec.data.popularity import Timeline, knows_time
from rllib_rec.errors import UserError
from rllib_rec.models import context, pairs
from rllib_rec.models.encoders import ENCODERS
from rllib_rec.models.encoders.base import Encoder, Session
from rllib_rec.models.feature_match import LATEST, FeatureMatch
from rllib_rec.models.head import Head
from rllib_rec.models.item_vectors import ItemVectors
from rllib_rec.models.posterior import Posterior
from rllib_rec.policy import Policy, Scorer


class View(NamedTuple):
    """The items as they stood at some moment: all of them in serving, and those of one batch in training."""

    row: np.ndarray
    """Each item's row of `vectors` and `features`. The padding's is the last."""
    vectors: Tensor
    features: scipy.sparse.csr_matrix
    column: np.ndarray
    """Each candidate's place in the fields below, and a larger number for any other item."""
    warm_column: np.ndarray
    """Without the items that have no rows: one that only poses as new must be no one's neighbour."""
    keys: Tensor
    """A column for each candidate, whose product with a query is its score."""
    candidate_features: scipy.sparse.csr_matrix
    match_gates: Tensor
    pair_terms: dict[str, Tensor]
    neighbours: pairs.Neighbours
    now: float

    def among(self, candidates: np.ndarray) -> View:
        """The view of a whole catalogue, narrowed to these items."""
        column = np.full(len(self.row), len(self.row) - 1)
        column[candidates] = np.arange(len(candidates))
        return self._replace(
            column=column,
            warm_column=column[self.warm_column],
            keys=rows_of(self.keys.T, candidates).T,
            candidate_features=self.candidate_features[candidates],
            match_gates=rows_of(self.match_gates, candidates),
            pair_terms={kind: rows_of(terms, candidates) for kind, terms in self.pair_terms.items()},
        )


class Memory(NamedTuple):
    """What is worked out once from the users' histories."""

    encoded: Any
    context: np.ndarray
    latest: np.ndarray
    pairs: dict[str, pairs.Pairs]


class Ranker(nn.Module, Policy):
    """Scores are log-probabilities of a like, up to a constant for each user."""

    clock: Tensor
    """The present, and the span of the training rows."""
    reliance: Tensor
    """From 0, where counts alone rank, to 1, where the user vector has its full say."""
    updates: Tensor

    def __init__(self, config: Config, shape: dict[str, Any]) -> None:
        super().__init__()
        self.config, self.shape, self.items = config, shape, shape["items"]
        # Vectors can tell as many features apart as they have numbers.
        self.matches = shape["features"] > config.model.dim
        with seeded(config.seed):
            self.encoder = _encoder(config)
            self.item_vectors, self.posterior = ItemVectors(shape, config.model), Posterior(self.items)
            sizes = self.encoder.width, config.model.dim, self.item_vectors.popularity_prior()
            self.like_head, self.miss_head = Head(*sizes), Head(*sizes)
            self.pair_scores = nn.ModuleDict(
                {kind: pairs.PairScore(inputs, len(sizes[2])) for kind, inputs in pairs.INPUTS.items()}
            )
            self.match = FeatureMatch(shape["features"], len(sizes[2]))
        self.neighbours = pairs.Neighbours(self.items, shape["neighbours"])
        self.register_buffer("clock", torch.tensor([0, 1], dtype=torch.float64))
        self.register_buffer("reliance", torch.ones(()))
        self.register_buffer("updates", torch.tensor(0))
        self._present: View | None = None
        self.register_load_state_dict_post_hook(Ranker.refresh)
        self.eval().to(config.resources.device)

    @staticmethod
    def shape_of(dataset: Dataset, config: Config) -> dict[str, Any]:
        """With the config and the weights, all that rebuilds a ranker."""
        model, timed = config.model, knows_time(dataset, config)
        description = describe_features(dataset.catalogue if model.features else dataset.catalogue.select(["item"]))
        return ItemVectors.shape_of(encode_features(description, dataset.catalogue)) | {
            "description": description,
            "timed": timed,
            "half_lives": model.half_lives if timed else [],
            "repeats": bool(dataset.repeats),
            "neighbours": model.neighbours if timed or config.split.by == "last" else 0,
        }

    @torch.no_grad()
    def start_from(self, dataset: Dataset) -> None:
        """Take what comes from the training rows rather than from learning."""
        self.item_vectors.own[:-1, :-1] = 0.1 * torch.tensor(dataset.starting_vectors)
        self.count(dataset)

    @torch.no_grad()
    def count(self, dataset: Dataset) -> None:
        """Fill the tables that no gradient reaches."""
        timeline = Timeline(dataset, self.shape["half_lives"], self.shape["timed"])
        self.posterior.start_from(dataset)
        self.item_vectors.set_features(features := encode_features(self.shape["description"], dataset.catalogue))
        self.match.count(features)
        self.item_vectors.counts[:] = torch.tensor(timeline.totals)
        self.clock[0], self.clock[1] = timeline.starts[-1], timeline.span
        self.neighbours.count(dataset.train)
        self.refresh()

    def refresh(self, *_: Any) -> None:
        """Call it after changing weights in place. Loading weights does so."""
        self._present = None

    def train(self, mode: bool = True) -> Self:
        """Scores never have dropout, whatever mode a module around this one is in."""
        return super().train(False)

    @torch.no_grad()
    def scorer(self, history: Events, among: np.ndarray | None = None) -> Scorer:
        """With `among`, the scores have a column for each of those items only."""
        view = self.present() if among is None else self.present().among(among)
        memory, reliance = self.remember(history, view), self.reliance.expand(len(history), 1)

        @torch.no_grad()
        def scorer(feedback: Feedback) -> Tensor:
            user, session = self.encode(memory, feedback.shown, feedback.liked, view)
            scores = product(self.like_head(user, session.context, reliance), view.keys)
            cells, added, matches = self.exact_scores(memory, feedback.shown, session, view, reliance)
            scores.view(-1).index_add_(0, cells, added)
            if matches is not None:
                scores += matches
            # A network that never chose its own questions keeps to an early guess for too long. Bayes' rule does not.
            share = self.config.model.posterior_share * context.probing(session.context)
            if not share.any():
                return scores
            return scores.lerp_(
                self.posterior.log_chances(session.taste)[:, slice(None) if among is None else among], share
            )

        return scorer

    def tied_items(self, history: Events) -> tuple[np.ndarray, np.ndarray]:
        """The users and the items of the pairs that have a score of their own. Some items are the padding."""
        near = to_numpy(self.present().neighbours.items)[history.likes().latest(pairs.SOURCES, self.items)]
        user, item = np.arange(len(history)).repeat(pairs.SOURCES * self.neighbours.size), near.ravel()
        return (
            (np.append(user, history.owner), np.append(item, history.item)) if self.shape["repeats"] else (user, item)
        )

    def present(self) -> View:
        """The whole catalogue, as at the end of the training rows."""
        view = self._present
        if view is None or view.keys.device != self.clock.device:
            everything, counts = np.arange(self.items + 1), self.item_vectors.counts
            view = self.view(everything, self.items, counts, self.neighbours.copy_to_host(), float(self.clock[0]))
            view = self._present = view._replace(keys=view.keys.contiguous())
        return view

    def view(self, items: np.ndarray, candidates: int, counts: Tensor, near: pairs.Neighbours, now: float) -> View:
        """`items` start with the candidates and end with the padding; `counts` has a row for each."""
        row = np.full(self.items + 1, len(items) - 1)
        row[items] = np.arange(len(items))
        features = self.item_vectors.features()[items]
        vectors, popularity = (
            self.item_vectors(items, counts, features),
            self.item_vectors.popularity(counts[:candidates]),
        )
        keys = torch.cat([vectors[:candidates], popularity], 1)
        terms = {kind: self._pair_score(kind).item(popularity / 2 - 1) for kind in pairs.INPUTS if self.shape[kind]}
        return View(
            row,
            vectors[:, :-1].contiguous(),
            features,
            row,
            np.where(to_numpy(counts.sum(1) > 0)[row], row, len(items) - 1),
            keys.T,
            features[:candidates],
            1 + self.match.count_gate(popularity / 4),
            terms,
            near,
            now,
        )

    def remember(self, history: Events, view: View) -> Memory:
        likes, ages = history.likes(), context.ages_of(history, view.now, float(self.clock[1]))
        return Memory(
            self.encoder.encode_history(replace(history, item=view.row[history.item]), view.vectors),
            context.of_history(history, likes.lengths, ages),
            likes.latest(LATEST if self.shape["neighbours"] or self.matches else 0, self.items),
            {"repeats": pairs.own_pairs(history, ages, view.column, view.keys.shape[1])}
            if self.shape["repeats"]
            else {},
        )

    def encode(self, memory: Memory, shown: np.ndarray, liked: np.ndarray, view: View) -> tuple[Tensor, Session]:
        progress = context.of_session((shown < self.items).sum(1), liked.sum(1))
        numbers = to_tensor(np.concatenate([memory.context, progress], 1, dtype=np.float32), view.keys)
        session = Session(view.row[shown], liked, numbers, self.posterior(shown, liked))
        return self.encoder(memory.encoded, session, view.vectors), session

    def exact_scores(
        self, memory: Memory, shown: np.ndarray, session: Session, view: View, reliance: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Cells of the users-by-candidates scores and what to add to each; and what shared features add to all."""
        columns, found = view.keys.shape[1], dict(memory.pairs)
        latest = latest_first(shown, session.liked, memory.latest)
        matches = None
        if self.matches:
            matches = self.match(view.row[latest], view.features, view.candidate_features, view.match_gates)
        if self.shape["neighbours"]:
            found["neighbours"] = view.neighbours.pairs(latest[:, : pairs.SOURCES], view.warm_column, columns)
        cells, scores = [np.zeros(0, int)], [reliance.new_zeros(0)]
        for kind, each in found.items():
            cells.append(each.user.astype(int) * columns + each.column)
            scores.append(self._pair_score(kind)(each, view.pair_terms[kind], session.context, reliance))
        return to_tensor(np.concatenate(cells), reliance), torch.cat(scores), matches

    def _pair_score(self, kind: str) -> pairs.PairScore:
        return cast(pairs.PairScore, self.pair_scores[kind])


def _encoder(config: Config) -> Encoder:
    kind = member(config.model.encoder, ENCODERS)
    if not (isinstance(kind, type) and issubclass(kind, Encoder)):
        raise UserError(f"{config.model.encoder} is no encoder: derive it from {Encoder.__module__}.Encoder.")
    return kind(config)
