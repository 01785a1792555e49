"""The ranking loss: a softmax that should put a user's hidden likes above all other candidates."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import product, to_tensor
from rllib_rec.config import Config
from rllib_rec.config.evaluation import K
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.examples import Examples, ExampleSampler
from rllib_rec.data.feedback import is_repeatable
from rllib_rec.data.popularity import LIKES, MISSES, Timeline
from rllib_rec.models.pairs import Neighbours
from rllib_rec.models.ranker import Ranker, View

MASKED = -1e4
# The softmax over misses is a side task, and this share of the users is enough for it.
MISS_SHARE = 0.25
# Vectors come to remember what followed each cut. This share of the users goes without, so that counts stay honest.
COUNTS_ALONE = 0.3
NEXT_LIKES = 4
# A batch whose loss exceeds this multiple of a uniform softmax's weighs its positives without `focus`.
MAX_LOSS_RATIO = 2
BEST_DCG = np.cumsum(1 / np.log2(np.arange(K) + 2))


class RankingLoss:
    def __init__(self, dataset: Dataset, config: Config, shape: dict[str, Any]) -> None:
        self.settings, self.shape, self.items = config.ranking, shape, dataset.items
        self.session_repeats = dataset.session_repeats
        self.focus = (1.0 if shape["timed"] else 0.3) if config.ranking.focus is None else config.ranking.focus
        self.timeline = Timeline(dataset, shape["half_lives"], shape["timed"])
        self.examples = ExampleSampler(dataset, config, self.timeline)
        self.rows = self.timeline.totals[:, [MISSES, LIKES]].sum(1)
        # An item's part in the loss grows with its popularity to the power 1 + focus; the root minimises variance.
        self.chances = sampling_chances((self.rows[:-1] + 1.0) ** ((1 + self.focus) / 2), self.settings.sample)
        self.neighbours: dict[int, Neighbours] = {}

    def __call__(self, ranker: Ranker, random: np.random.Generator) -> Tensor:
        examples = self.examples.draw(bool(self.shape["neighbours"]), random)
        history, shown, liked, hidden, _, _ = examples
        positives, weights = self._weighted(hidden.likes())
        chances = self.chances.copy()
        if len(positives.item) <= self.settings.sample or self.examples.next_item:
            chances[positives.item] = 1
        candidates = np.flatnonzero(random.random(self.items, np.float32) < chances)
        view = self._view(ranker, examples, candidates, random)

        users, memory = len(history), ranker.remember(history, view)
        user, session = ranker.encode(memory, shown, liked, view)
        reliance = to_tensor(random.random((users, 1)) >= COUNTS_ALONE * self.shape["timed"], user).float()
        queries = [ranker.like_head(user, session.context, reliance)]
        targets = [(positives.owner, positives.item, weights)]
        excluded = np.where(is_repeatable(liked, self.session_repeats), self.items, shown)
        masked = [(np.arange(users).repeat(shown.shape[1]), excluded.ravel())]
        if not self.shape["repeats"]:
            masked.append((history.owner, history.item))
        if self.settings.misses and not hidden.liked.all():
            # What a user tries and does not like says nearly as much about the items as what they like.
            some = int(np.ceil(MISS_SHARE * self.settings.histories))
            misses, weights = self._weighted(hidden.take(np.arange(some)).misses())
            queries.append(ranker.miss_head(user[:some], session.context[:some], torch.ones_like(reliance[:some])))
            targets.append((users + misses.owner, misses.item, self.settings.misses * weights))
            masked += [(users + owner[owner < some], item[owner < some]) for owner, item in masked]

        def cells(owner: np.ndarray, item: np.ndarray) -> tuple[Tensor, np.ndarray]:
            kept = view.row[item] < len(candidates)
            return to_tensor((owner.astype(int) * len(candidates) + view.row[item])[kept], user), kept

        owner, item, weights = map(np.concatenate, zip(*targets, strict=True))
        positive_cells, kept = cells(owner, item)
        pair_cells, pair_scores, matches = ranker.exact_scores(memory, shown, session, view, reliance)
        # A sampled candidate stands for 1 / chance items, among the positives as in the softmax's sum.
        return CrossEntropy.apply(
            torch.cat(queries),
            view.keys,
            matches,
            pair_scores,
            pair_cells,
            to_tensor(-np.log(chances[candidates]), user),
            cells(*map(np.concatenate, zip(*masked, strict=True)))[0],
            positive_cells,
            to_tensor((weights / chances[item])[kept].astype(np.float32), user),
            self.focus,
        )

    def _weighted(self, rows: Events) -> tuple[Events, np.ndarray]:
        """The rows to predict, with weights that sum to one: by nearness, or by what a hit adds to the user's NDCG."""
        if self.examples.next_item:
            place = np.arange(len(rows.item)) - rows.offsets[rows.owner]
            kept = place < (NEXT_LIKES if self.settings.lookahead else 1)
            rows, weights = rows.where(kept), self.settings.lookahead ** place[kept]
        else:
            weights = 1 / BEST_DCG[rows.lengths.clip(max=K) - 1][rows.owner]
        return rows, weights / (weights.sum() or 1)

    def _view(self, ranker: Ranker, examples: Examples, candidates: np.ndarray, random: np.random.Generator) -> View:
        """The batch's items. Decayed counts and neighbours are taken without the rows that are to be predicted."""
        others = np.zeros(self.items + 1, bool)
        others[examples.history.item] = others[examples.shown] = others[-1] = True
        others[candidates] = False
        items = np.concatenate([candidates, np.flatnonzero(others)])
        counts = self.timeline.counts(items, examples.cut)
        if not self.shape["timed"]:
            # No cut makes items new here, so rare ones pose as new: features must learn to stand alone.
            cold = self.settings.cold_items
            counts[random.random(len(items)) * (self.rows[items] + cold) < cold] = 0
        if examples.fold not in self.neighbours:
            rows = self.examples.outside(examples.fold) if self.shape["neighbours"] else Events.empty(0)
            with torch.device("cpu"):
                self.neighbours[examples.fold] = Neighbours(self.items, self.shape["neighbours"]).count(rows)
        near, now = self.neighbours[examples.fold], self.timeline.starts[examples.cut]
        return ranker.view(items, len(candidates), to_tensor(counts, ranker.clock), near, now)


def sampling_chances(weights: np.ndarray, sample: int) -> np.ndarray:
    """Chances of at most 1 that sum to about `sample`, and are otherwise in proportion to `weights`."""
    chances = np.full(len(weights), len(weights) <= sample, float)
    for _ in range(10):
        free = chances < 1
        chances[free] = np.minimum(weights[free] / weights[free].sum() * (sample - np.sum(~free)), 1)
    return chances.astype(np.float32)


class CrossEntropy(torch.autograd.Function):
    """The weighted sum of `-log softmax(logits)` over the cells `positives`, without the cells `masked`.

    `logits` is `query @ keys`, plus `matches` in its first rows and `added` at `cells`;
    `offsets` weigh the columns in the softmax's sum. With a
    `focus` the gradient is that of the pseudospherical score, which has the same optimum where the model can reach
    it, and otherwise gives up the unlikely positives first. It is written out, which saves four passes over a
    users-by-candidates array.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        query, keys, matches, added, cells, offsets, masked, positives, weights, focus = inputs
        logits = product((1 + focus) * query, keys).add_(offsets)
        ctx.matched = 0 if matches is None else len(matches)
        if ctx.matched:
            logits[: ctx.matched].add_(matches, alpha=1 + focus)
        logits.view(-1).index_add_(0, cells, (1 + focus) * added).index_fill_(0, masked, MASKED)
        chances = torch.softmax(logits, 1, out=logits)
        surprise = offsets[positives % len(offsets)] - chances.take(positives).clamp(min=1e-30).log()
        # `focus` gives up on unlikely positives, so it would never correct logits that have saturated.
        has_diverged = surprise @ weights > MAX_LOSS_RATIO * offsets.logsumexp(0) * weights.sum()
        focused = weights * (-surprise * ~has_diverged * focus / (1 + focus)).exp()
        ctx.save_for_backward(query, keys, cells, chances, positives, focused * weights.sum() / focused.sum())
        return surprise @ weights / (1 + focus)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        query, keys, cells, chances, positives, weights = ctx.saved_tensors
        weights = weights * outer[0]
        by_user = weights.new_zeros(len(query)).index_add_(0, positives // keys.shape[1], weights)
        gradient = chances.mul_(by_user[:, None])
        gradient.view(-1).index_add_(0, positives, -weights)
        matched = gradient[: ctx.matched] if ctx.matched else None
        return product(gradient, keys.T), product(gradient.T, query).T, matched, gradient.take(cells), *[None] * 6
