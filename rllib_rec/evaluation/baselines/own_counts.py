"""What the user had before."""

import numpy as np

from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.evaluation.baselines import base


class OwnCounts(base.FromHistory):
    """The user's own likes of the item, each halved for every `half_life` by which it precedes their latest row.

    That is a share of the log's span or, without times, of the longest history.
    """

    def __init__(self, dataset: Dataset, half_life: float, dislikes: float = 0) -> None:
        super().__init__(dataset)
        rows, self.dislikes = dataset.train, dislikes
        self.half_life = half_life * ((rows.lengths.max() if rows.time is None else np.ptp(rows.time)) or 1)

    @classmethod
    def grid(cls, dataset: Dataset) -> base.Grid:
        return {"half_life": base.geometric(0.2, 2)} | base.dislike_grid(dataset)

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        return None if dataset.repeats else "repeats"

    def predict(self, rows: Events) -> np.ndarray:
        ages = base.rows_since(rows) if rows.time is None else base.latest_times(rows)[rows.owner] - rows.time
        weights = base.strengths(rows, self.dislikes) * np.exp2(-ages / self.half_life)
        return base.summed(rows, weights, self.dataset.items).toarray()
