"""The default model of format 1, frozen: it scores and explains as it did, and learns nothing."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rllib_rec.arrays import latest_first, sums_of
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.policy import Policy, Scorer


class State(NamedTuple):
    user_vector: Tensor
    likes: Tensor
    taste: Tensor
    exposure: Tensor
    target_topic: Tensor
    level: Tensor
    summary: Tensor


class TasteAgent(Policy):
    ranker, serves_new_users, repeats, session_repeats = None, True, False, False

    def __init__(self, config: Config, arrays: dict[str, np.ndarray]) -> None:
        self.stored, self.steps = arrays, config.env.steps
        _, self.items, self.features = json.loads(arrays["sizes"].tobytes())
        short = {name: name.removeprefix("actor.").removeprefix("catalogue.") for name in arrays}
        self.weights = {short[name]: torch.tensor(array) for name, array in arrays.items()}

    def item_vectors(self) -> Tensor:
        return self.weights["vectors"]

    def arrays(self) -> dict[str, np.ndarray]:
        return self.stored

    def scorer(self, history: Events) -> Scorer:
        tables = [
            self.weights[name].view(self.items + 1, -1) for name in ("vectors", "bias", "rate", "components", "topics")
        ]
        keys = torch.cat(tables, 1)[:-1].T

        def scores(feedback: Feedback) -> Tensor:
            state = self._state(history, feedback)
            bandit, inputs = 2.5 * 0.7**state.likes, torch.cat([state.summary, state.likes.log1p() / 4], 1)
            plan = self._layer("planner.2", self._layer("planner.0", inputs).relu()) * (bandit + 0.3)
            trust, popularity, aversion, topic = plan[:, :1] + bandit, plan[:, 1:2], plan[:, 2:3], plan[:, 3:]
            parts = [trust + popularity, trust * state.taste, 0.1 * topic - 10 * aversion * state.exposure]
            return torch.cat([state.user_vector, torch.ones_like(trust), *parts], 1) @ keys

        return scores

    def predicted_sums(self, history: Events, feedback: Feedback, items: list[int]) -> tuple[Tensor, Callable]:
        weights, state = self.weights, State(*(part[0] for part in self._state(history, feedback)))
        topic, rate, size = weights["topics"][items], weights["rate"][items], state.likes.log1p() / 4
        chance, sameness = rate + weights["components"][items] @ state.taste, topic @ state.exposure
        exposure, summary = 0.8 * state.exposure + 0.4 * topic, state.summary.repeat(len(items), 1)
        summary[:, -1] -= (chance - state.level).relu() / 10
        tiring = [sameness, sameness * chance, exposure.square().sum(1), exposure @ state.target_topic]
        logit = weights["vectors"][items] @ state.user_vector + weights["bias"][items]
        columns = [chance, rate, *(2 * each for each in tiring), logit / 2 * size, size.expand_as(logit)]
        hidden = self._layer("critics.0.layers.0", torch.cat([summary, torch.stack(columns, 1)], 1)).relu()
        sums = self._layer("critics.0.layers.2", self._layer("critics.0.layers.1", hidden).relu())
        return sums + sum(weights[name][items] for name in ("traits", "item_effects") if name in weights), self._value

    def _value(self, sums: Tensor) -> Tensor:
        value = sums @ self.weights["critics.0.combiner.weights"].to(sums)
        if (bends := self.weights.get("critics.0.combiner.bend_weights")) is None:
            return value
        return value + self._layer("critics.0.combiner.bend", sums).tanh() @ bends.to(sums)

    def _layer(self, name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, *(self.weights[f"{name}.{part}"].to(inputs) for part in ("weight", "bias")))

    def _state(self, history: Events, feedback: Feedback) -> State:
        weights, shown, liked = self.weights, torch.tensor(feedback.shown).long(), torch.tensor(feedback.liked)
        factors, surprise = weights["components"][shown], liked / weights["unit"] - weights["rate"][shown]
        precision = factors.mT @ factors + weights["variance"] * torch.eye(factors.shape[2])
        taste = torch.linalg.solve(precision, factors.mT @ surprise[:, :, None])[:, :, 0]
        steps, found = (shown < self.items).sum(1), liked.sum(1)
        clock = [2 * steps / self.steps - 1, 3 * 0.75 ** (self.steps - 1 - steps).clamp(min=0)]
        progress = torch.stack(
            [*clock, found / (steps + 2), 1 - 0.7 ** (liked.cumsum(1) == 0).sum(1).minimum(steps)], 1
        )

        rows, vectors = [history.likes(), history.misses()], weights["vectors"]
        likes, misses = (torch.tensor(each.lengths[:, None]).float() for each in rows)
        like_sum = (sums_of(vectors, rows[0]) + sums_of(vectors, feedback.likes())) * (
            likes + found[:, None] + 1
        ).rsqrt()
        parts = [
            like_sum,
            sums_of(vectors, rows[1]) * (misses + 1).rsqrt(),
            likes.log1p() / 4 - 1,
            misses.log1p() / 4 - 1,
        ]
        parts += [taste, progress]
        if len(recency := weights["recency"]):
            latest = latest_first(feedback.shown, feedback.liked, rows[0].latest(recency.shape[1], self.items))
            parts.append(3 * (recency @ weights["recent_vectors"][latest]).flatten(1))
        inputs = torch.cat(parts, 1)
        user = self._layer("direct", inputs) + self._layer("output", F.gelu(self._layer("hidden", inputs)))

        hits, exposure = weights["hits"], 0.4 * 0.8 ** torch.arange(shown.shape[1]) @ weights["topics"][shown]
        chances = F.linear(taste, weights["components"][hits], weights["rate"][hits]).relu()
        level = chances[:, :100].mean(1, keepdim=True)
        spread = (chances[:, :100] - level).abs().mean(1, keepdim=True)
        chances = chances * (shown[:, :, None] != hits).all(1)
        summary = torch.cat([progress, level - 1, spread, (chances - level).relu().sum(1, keepdim=True) / 10], 1)
        return State(
            user, likes, taste, exposure, F.normalize(chances.square() @ weights["topics"][hits]), level, summary
        )
