"""Supervised training of the ranker, an iteration at a time, until validation stops improving."""

import re
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rllib_rec.algorithms.ranking_loss import RankingLoss
from rllib_rec.arrays import seeded, to_numpy, without_denormals
from rllib_rec.config import Config
from rllib_rec.config.loading import RL_SECTIONS
from rllib_rec.data.dataset import Dataset, dataset_key
from rllib_rec.evaluation.cache import digest, kept_in
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.models.ranker import Ranker
from rllib_rec.runs.folder import Folder

# The few weights that read counts have far to go and nothing to memorise, so they learn faster and do not decay.
COUNT_WEIGHTS, COUNT_SPEED = r"^(pair_scores|\w+_head\.gate|\w+\.count_)", 5
# A new Adam optimizer first moves every weight by the full learning rate, which undoes a trained ranker.
WARMUP_UPDATES = 30
RELIANCES = (1.0, 0.5)


class RankerTraining:
    """Trains a copy of `ranker`, and gives `ranker` the weights that validate best."""

    def __init__(self, ranker: Ranker, dataset: Dataset, config: Config) -> None:
        self.ranker, self.dataset, self.config = ranker, dataset, config
        self.online, self.average = deepcopy(ranker).requires_grad_(True), deepcopy(ranker).requires_grad_(False)
        self.online.encoder.train()
        self.loss = RankingLoss(dataset, config, ranker.shape)
        settings, likes = config.ranking, np.count_nonzero(dataset.train.liked)
        self.updates = settings.updates or round(np.clip(likes**0.5 / 4, 100 if ranker.shape["timed"] else 40, 1000))
        decay = float(np.clip(250 / likes**0.5, 0.1, 1.6)) if settings.weight_decay is None else settings.weight_decay
        small, large = list[Tensor](), list[Tensor]()
        for name, parameter in self.online.named_parameters():
            (small if re.search(COUNT_WEIGHTS, name) else large).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": large},
            {"params": small, "weight_decay": 0, "lr": COUNT_SPEED * settings.lr},
        ]
        self.optimizer = torch.optim.AdamW(groups, settings.lr, weight_decay=decay, fused=True)
        self.learning_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.is_pretrained = bool(ranker.updates)
        self.progress: dict[str, Any] = {"updates": int(ranker.updates), "stale": 0, "best": None, "loss": 0.0}
        self.shared: Folder | None = None
        """Where trials on one log keep each iteration's outcome for one another."""

    @property
    def finished(self) -> bool:
        return not self.config.ranking.enabled or self.progress["stale"] >= self.config.ranking.patience

    def iterate(self) -> dict[str, float]:
        if not self.finished and self.shared:
            # Named by the state that it starts from, so it holds after PBT has swapped that state too.
            settings = self.config.model_dump(exclude=RL_SECTIONS | {"search"})
            key = digest(self.state(), settings, dataset_key(self.config))
            self.restore(kept_in(self.shared, key, lambda: self._advance().state()))
        elif not self.finished:
            self._advance()
        return {"ranking_loss": self.progress["loss"]}

    def _advance(self) -> Self:
        progress = self.progress
        if self.is_pretrained and progress["best"] is None:
            # The initial weights are a candidate too, so that fine-tuning is kept only if it validates better.
            progress["best"] = self._validate()
            self.ranker.reliance.copy_(self.average.reliance)
        progress["loss"] = self.train(self.updates)
        score = self._validate()
        progress["stale"] += 1
        if progress["best"] is None or score > progress["best"]:
            progress.update(best=score, stale=0)
            self.ranker.load_state_dict(self.average.state_dict())
        return self

    def finish_training(self, update_count: int, reliance: float) -> None:
        """For a dataset without held-out rows, with values that were validated on another."""
        if update_count and self.config.ranking.enabled:
            self.progress["loss"] = self.train(update_count)
        self.average.reliance.fill_(reliance)
        self.ranker.load_state_dict(self.average.state_dict())
        self.progress["stale"] = self.config.ranking.patience

    def train(self, updates: int) -> float:
        """Move `average` on by this many updates, without validation. Returns their mean loss."""
        config, total = self.config, 0.0
        pairs = list(zip(self.average.parameters(), self.online.parameters(), strict=True))
        random = np.random.default_rng([config.seed, self.progress["updates"]])
        with seeded(int(random.integers(2**63))), without_denormals():
            for _ in range(updates):
                loss = self.loss(self.online, random)
                loss.backward()
                if self.is_pretrained:
                    self._apply_warmup()
                self.optimizer.step()
                self.optimizer.zero_grad()
                self.progress["updates"] += 1
                # The average forgets faster at first, or it would hold on to the untrained weights.
                share = max(config.ranking.average, 4 / (3 + self.progress["updates"]))
                for average, online in pairs:
                    average.lerp_(online.detach(), 1.0 if config.model.serve == "online" else share)
                total += loss.item()
        self.average.updates.fill_(self.progress["updates"])
        self.average.refresh()
        return total / updates

    def _apply_warmup(self) -> None:
        """By the optimizer's own step count, which checkpoints hold."""
        step_count = max((int(state["step"]) for state in self.optimizer.state.values()), default=0)
        for group, learning_rate in zip(self.optimizer.param_groups, self.learning_rates, strict=True):
            group["lr"] = learning_rate * min((step_count + 1) / WARMUP_UPDATES, 1)

    def _validate(self) -> float:
        def measured(reliance: float) -> Metric:
            self.average.reliance.fill_(reliance)
            metrics = ranking_metrics(self.average, self.dataset.validation, self.dataset, self.config)
            return metrics[checkpoint_metric(self.config)]

        if not self.ranker.shape["timed"]:
            return measured(1).mean
        if self.config.model.reliance is not None:
            return measured(self.config.model.reliance).mean
        # Half is the better on most logs, and a few dozen users must not overturn it by chance.
        full, half = map(measured, RELIANCES)
        gains = full.totals - half.totals
        if gains.sum() <= 2 * np.sqrt(gains @ gains):
            return half.mean
        self.average.reliance.fill_(1)
        return full.mean

    def state(self) -> dict[str, Any]:
        moments = {str(number): _arrays(each) for number, each in self.optimizer.state_dict()["state"].items()}
        weights = {name: _arrays(each.state_dict()) for name, each in self._copies().items()}
        return {"progress": dict(self.progress), "optimizer": moments, **weights}

    def restore(self, state: dict[str, Any]) -> None:
        """The learning rate and the weight decay stay the config's."""
        self.progress = dict(state["progress"])
        for name, each in self._copies().items():
            each.load_state_dict(_tensors(state[name]))
        moments = {int(number): _tensors(each) for number, each in state.get("optimizer", {}).items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def _copies(self) -> dict[str, Ranker]:
        return {"best": self.ranker, "online": self.online, "average": self.average}


def checkpoint_metric(config: Config) -> str:
    """Sampled metrics level off while the top of the list still improves, so only their own protocol uses them."""
    objective = config.sweep.objective
    sampled = objective in ("hr_at_10", "dcg_at_10")
    if objective in ("coverage", "episode_return") or (sampled and config.split.by != "random"):
        return "full_ndcg_at_10"
    return objective


def _arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: to_numpy(tensor).copy() for name, tensor in tensors.items()}


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
