"""Split the gap in score between two items into the user's earlier items, what is popular now, and the plan."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from rllib_rec.algorithms.agent import Agent
from rllib_rec.arrays import to_numpy
from rllib_rec.blocks import in_blocks
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.policy import Policy
from rllib_rec.serving.catalogue import Catalogue
from rllib_rec.serving.critic_reasons import critic_reasons
from rllib_rec.serving.sentences import sentence

NAMED_FOR, NAMED_AGAINST = 5, 2
# Trying an earlier item scores the whole history once more, so of a very long one only the latest are tried.
MOST_ROWS = 4_000_000


class Comparison(NamedTuple):
    """One user, and two items."""

    history: Events
    feedback: Feedback
    pair: list[int]

    def gap(self, policy: Policy) -> np.ndarray:
        scores = to_numpy(policy.scores(self.history, self.feedback)[:, self.pair]).astype(np.float64)
        return scores[:, 0] - scores[:, 1]

    def without(self, removed: np.ndarray, items: int) -> Comparison:
        """The user once for each of `removed`, as if they had never met that item."""
        copies = np.zeros(len(removed), int)
        history, (user, shown, liked) = self.history.take(copies), (part[copies] for part in self.feedback[:3])
        gone = shown == removed[:, None]
        order = np.argsort(gone, 1, kind="stable")
        shown, liked = (np.take_along_axis(each, order, 1) for each in (np.where(gone, items, shown), liked & ~gone))
        history = history.where(history.item != removed[history.owner])
        return Comparison(history, Feedback(user, shown, liked), self.pair)


@torch.no_grad()
def explain_choice(agent: Agent, config: Config, catalogue: Catalogue, asked: Comparison) -> pd.DataFrame:
    """`score` adds up to `score_gap` over the parts, and `contribution` to `value_gap` over the critic's rows."""
    # A model of format 1 has no ranker apart from its plan.
    ranker, gap = agent.ranker or agent, float(asked.gap(agent)[0])
    nobody = Comparison(Events.empty(1), Feedback.before_any(asked.feedback.user), asked.pair)
    ranked, popular = float(asked.gap(ranker)[0]), float(nobody.gap(ranker)[0])
    parts = _history_parts(ranker, asked, catalogue, ranked, ranked - popular)
    parts += [{"part": "popularity", "feature": "popular now", "score": popular}]
    parts += [{"part": "plan", "feature": "the plan", "score": gap - ranked}]

    table, value_gap = pd.DataFrame(parts).assign(difference=0.0, contribution=0.0, minimal=False), np.nan
    if agent.features:
        critic, value_gap = critic_reasons(agent, asked.history, asked.feedback, asked.pair, _reward_name(config))
        table = pd.concat([critic.assign(part="critic", score=0.0), table], ignore_index=True)
    item, versus = catalogue.labels["item"].take(asked.pair).to_pylist()
    agrees = value_gap > 0 if gap >= 0 else value_gap <= 0
    whole = {"value_gap": value_gap, "agrees": agrees, "item": item, "versus": versus, "score_gap": gap}
    columns = ["feature", "difference", "contribution", "minimal", *whole, "part", "score", "earlier_item", "liked"]
    table = table.assign(**whole).reindex(columns=columns).astype({"earlier_item": "str", "liked": "boolean"})
    table.attrs["sentence"] = sentence(table, *map(catalogue.name, asked.pair))
    return table


def _history_parts(ranker: Policy, asked: Comparison, catalogue: Catalogue, gap: float, total: float) -> list[dict]:
    """An item's part is how much smaller `gap` would be without it. One last part makes up the `total`."""
    history, feedback, items = asked.history, asked.feedback, len(catalogue)
    met, answers = (
        np.append(new[0], old[::-1]) for new, old in zip(feedback[1:3], (history.item, history.liked), strict=True)
    )
    if not len(met):
        return []
    tried = pd.unique(met)[: max(MOST_ROWS // len(met), NAMED_FOR)]
    gaps = in_blocks(lambda block: asked.without(tried[block], items).gap(ranker), len(tried), max(items, len(met)))
    effects = gap - np.concatenate(gaps)
    order = np.argsort(-effects, kind="stable")
    named = [*order[effects[order] > 0][:NAMED_FOR], *order[effects[order] < 0][-NAMED_AGAINST:]]
    parts = [
        {
            "part": "history",
            "feature": catalogue.name(item),
            "score": effect,
            "earlier_item": catalogue.labels["item"][item].as_py(),
            "liked": answers[met == item].any(),
        }
        for item, effect in zip(tried[named].tolist(), effects[named], strict=True)
    ]
    return [*parts, {"part": "history", "feature": "the rest of the history", "score": total - effects[named].sum()}]


def _reward_name(config: Config) -> str:
    """The last user model that may have set the reward, or else the log's column of values."""
    if config.env.responses:
        return config.env.responses[-1].rpartition(":")[2]
    return value if (value := config.data.columns.value) and not value.isdecimal() else "reward"
