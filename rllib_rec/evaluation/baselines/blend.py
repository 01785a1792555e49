"""The simple rules together."""

import torch
from torch import Tensor

from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines.base import Baseline, Grid, Settings, geometric
from rllib_rec.evaluation.baselines.own_counts import OwnCounts
from rllib_rec.evaluation.baselines.trending import Trending
from rllib_rec.policy import Policy, Scorer

WEIGHTS = [0, 0.03, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 100]


class Blend(Baseline):
    """`ease * trend ** boost`, plus a weight times each of `transitions`, `own_counts` and `trending`.

    Each is first divided by the user's highest. `trend` is the item's share of recent likes over its share of all.
    """

    parts = ("ease", "transitions", "own_counts", "trending")

    def __init__(
        self,
        dataset: Dataset,
        ease: Policy,
        transitions: Policy,
        transitions_weight: float,
        own_counts: Policy | None = None,
        own_counts_weight: float = 0,
        trending: Policy | None = None,
        trending_weight: float = 0,
        boost: float = 0,
        half_life: float | None = None,
    ) -> None:
        super().__init__(dataset)
        self.ease, self.trend = ease, torch.ones(dataset.items)
        others = [(transitions, transitions_weight), (own_counts, own_counts_weight), (trending, trending_weight)]
        self.others = [(policy, weight) for policy, weight in others if policy and weight]
        if half_life and boost:
            recent, ever = (torch.from_numpy(Trending(dataset, life).counts) for life in (half_life, torch.inf))
            # One like's worth on each side keeps an item that hardly anyone liked from soaring.
            self.trend = ((recent * ever.sum() / recent.sum().clamp(min=1e-9) + 1) / (ever + 1)) ** boost

    @classmethod
    def grid(cls, dataset: Dataset) -> Grid:
        grid = {"transitions_weight": WEIGHTS}
        if not OwnCounts.lacks(dataset):
            grid = {"own_counts_weight": WEIGHTS} | grid
        if not Trending.lacks(dataset):
            grid |= {"trending_weight": WEIGHTS, "boost": [0, 0.25, 0.5, 0.75, 1], "half_life": geometric(0.02, 2, 10)}
        return grid

    @classmethod
    def starts(cls, grid: Grid) -> list[Settings]:
        """Also from each part all but alone, so that the blend ends no worse than the best of them."""
        (middle,) = super().starts(grid)
        weights = [name for name in grid if name.endswith("_weight")]
        ease = middle | {name: 0 for name in grid if name != "half_life"}
        return [middle, ease, *(ease | {name: WEIGHTS[-1]} for name in weights)]

    def scorer(self, history: Events) -> Scorer:
        ease, others = self.ease.scorer(history), [(policy.scorer(history), weight) for policy, weight in self.others]

        def scores(feedback: Feedback) -> Tensor:
            total = ease(feedback).mul_(self.trend)
            total /= _highest(total)
            for scorer, weight in others:
                part = scorer(feedback)
                total.addcdiv_(part, _highest(part), value=weight)
            return total

        return scores


def _highest(scores: Tensor) -> Tensor:
    return scores.amax(1, keepdim=True).clamp_(min=1e-12)
