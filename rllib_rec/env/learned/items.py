"""What the training sessions say of each item. No user's figures rest on their own rows, or those would look easy."""

import numpy as np
from scipy.special import logit

from rllib_rec.data.cases import distinct
from rllib_rec.data.categories import novelty, unit_rows
from rllib_rec.data.events import Events
from rllib_rec.data.factors import principal_components
from rllib_rec.errors import UserError

FOLDS, TOPICS = 5, 16
# An item's figures are shrunk as if it had this many more rows, all of them as expected.
PRIOR_ROWS = 10


class ItemEffects:
    """Folds by items. User `u` is in fold `u % FOLDS`, whose figures come from the other folds."""

    def __init__(self, rows: Events, items: int) -> None:
        cells = rows.owner % FOLDS * items + rows.item

        def of_others(weights: np.ndarray | None) -> np.ndarray:
            sums = np.bincount(cells, weights, FOLDS * items).reshape(FOLDS, items)
            return sums.sum(0) - sums

        shown, clicks = of_others(None), of_others(rows.liked)
        if not clicks.any(1).all():
            raise UserError("Too few users of the training sessions have a click to learn how users behave.")
        # What is seldom shown is seldom a hit, so the prior is the click rate of items shown about as often.
        band = np.log2(shown + 1).astype(int)
        totals = [np.bincount(band.ravel(), each.ravel()) for each in (clicks, shown)]
        prior = ((totals[0] + rows.liked.mean()) / (totals[1] + 1))[band]
        self.logit = logit((clicks + PRIOR_ROWS * prior) / (shown + PRIOR_ROWS)).astype(np.float32)
        self.value = np.ones_like(self.logit)
        """What a click pays."""
        if rows.value is not None:
            paid, mean = of_others(rows.value * rows.liked), rows.value[rows.liked].mean()
            self.value[:] = (paid + PRIOR_ROWS / 2 * mean) / (clicks + PRIOR_ROWS / 2)

        likes = distinct(rows.likes())
        others = [likes.where(likes.owner % FOLDS != fold).matrix(items) for fold in range(FOLDS)]
        self.fans = np.stack([np.bincount(each.indices, minlength=items) for each in others])
        self.novelty = np.stack([novelty(each) for each in self.fans])
        self.topics = np.stack([unit_rows(principal_components(each)[:, :TOPICS]) for each in others])
