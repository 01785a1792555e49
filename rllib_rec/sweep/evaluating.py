"""`evaluate`, which needs Ray only to spread the baselines over a cluster."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from rllib_rec.evaluation.lists import ListSource
from rllib_rec.runs.run import Location
from rllib_rec.serving.assessment import assess


def evaluate(
    location: Location,
    trial: str | None = None,
    only: str | Sequence[str] | None = None,
    against: ListSource | None = None,
    address: str | None = None,
) -> pd.DataFrame:
    """Test metrics of the winner's best checkpoint, beside every baseline or `only` those named.

    `against` is another system's lists, as a file or a DataFrame of `user`, `rank` and `item`.
    With an `address`, the baselines are tuned side by side on that cluster.
    """
    if address is None:
        return assess(location, trial, only, against)
    from rllib_rec.sweep.baselines import on_cluster, require_joinable

    require_joinable(address)
    return assess(location, trial, only, against, partial(on_cluster, address))
