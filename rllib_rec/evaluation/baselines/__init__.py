"""The simple recommenders that the policy has to beat."""

from rllib_rec.config.members import member
from rllib_rec.errors import UserError
from rllib_rec.evaluation.baselines.base import Baseline

BASELINES = {
    "random": f"{__name__}.uniform:Random",
    "popularity": f"{__name__}.popularity:Popularity",
    "trending": f"{__name__}.trending:Trending",
    "own_counts": f"{__name__}.own_counts:OwnCounts",
    "transitions": f"{__name__}.transitions:Transitions",
    "ease": f"{__name__}.ease:Ease",
    "ials": f"{__name__}.ials:Ials",
    "blend": f"{__name__}.blend:Blend",
    "linucb": f"{__name__}.linucb:LinUcb",
    "diverse": f"{__name__}.diverse:Diverse",
}


def baseline(name: str) -> type[Baseline]:
    found = member(name, BASELINES)
    if not (isinstance(found, type) and issubclass(found, Baseline)):
        raise UserError(f"{name} is no baseline: derive it from rllib_rec.evaluation.baselines.Baseline.")
    return found
