"""Small networks that each predict one number. Where they disagree, the log has not settled the answer."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rllib_rec.arrays import without_denormals

MEMBERS, WIDTH, BATCH, RATE = 4, 32, 256, 0.01
EPOCHS, FEWEST_UPDATES, MOST_UPDATES, CHECKS, CHECK_ROWS = 12, 200, 1200, 10, 8192
# A group lasso on the inputs, most of which say nothing about any one kind of user.
SPARSITY = 0.15


def losses(outputs: Tensor, target: Tensor, binary: bool) -> Tensor:
    """The log loss of logits, or the squared error."""
    return F.softplus(outputs) - outputs * target if binary else (outputs - target).square()


class Ensemble:
    """Each member adds to `offset`. It learns from the users of the other folds, and stops when its own says so."""

    def __init__(self, x: np.ndarray, offset: np.ndarray, target: np.ndarray, user: np.ndarray, binary: bool) -> None:
        self.mean, self.spread = x.mean(0), np.maximum(x.std(0), 0.1)
        random, shapes = np.random.default_rng(0), [(x.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]
        weights = [
            random.normal(0, gain / shape[0] ** 0.5, (MEMBERS, *shape))
            for shape, gain in zip(shapes, (0.5, 1, 0), strict=True)
        ]
        self.weights = [each.astype(np.float32) for each in weights]
        self.weights += [np.zeros((MEMBERS, 1, width), np.float32) for _, width in shapes]
        fold = np.unique(user, return_inverse=True)[1] % MEMBERS
        if fold.max(initial=0) == MEMBERS - 1:
            with torch.inference_mode(False), torch.enable_grad(), without_denormals():
                columns = (x - self.mean) / self.spread, offset, target
                inputs, offsets, targets = (torch.from_numpy(np.asarray(each, np.float32)) for each in columns)
                self._fit(inputs, offsets, targets, fold, binary, random)

    def __call__(self, x: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Members by rows."""
        inputs = torch.from_numpy((x - self.mean) / self.spread)
        return _outputs(list(map(torch.from_numpy, self.weights)), inputs).numpy() + offset

    def _fit(
        self, x: Tensor, offset: Tensor, target: Tensor, fold: np.ndarray, binary: bool, random: np.random.Generator
    ) -> None:
        weights = [torch.tensor(each, requires_grad=True) for each in self.weights]
        optimizer = torch.optim.Adam(weights, RATE, fused=True)
        between = min(max(EPOCHS * len(x) // BATCH, FEWEST_UPDATES), MOST_UPDATES) // CHECKS

        def loss(rows: np.ndarray) -> Tensor:
            at = torch.from_numpy(rows)
            inputs = x.index_select(0, at.flatten()).unflatten(0, at.shape)
            return losses(_outputs(weights, inputs) + offset[at], target[at], binary).mean(1)

        taught = [np.flatnonzero(fold != member) for member in range(MEMBERS)]
        own = np.stack([np.resize(random.permutation(np.flatnonzero(fold == m)), CHECK_ROWS) for m in range(MEMBERS)])
        best = loss(own).detach().numpy()
        penalty = SPARSITY * math.sqrt(best.mean() / len(x))
        for check in range(CHECKS):
            optimizer.param_groups[0]["lr"] = RATE * (1 - check / CHECKS)
            for rows in np.stack([random.choice(each, (between, BATCH)) for each in taught], 1):
                size = weights[0].norm(dim=2).sum() + sum(each.square().sum() for each in weights[1:3]) / 20
                (loss(rows).sum() + penalty * size).backward()
                optimizer.step()
                optimizer.zero_grad()
            now = loss(own).detach().numpy()
            for kept, latest in zip(self.weights, weights, strict=True):
                kept[now < best] = latest.detach().numpy()[now < best]
            best = np.minimum(best, now)


def _outputs(weights: list[Tensor], x: Tensor) -> Tensor:
    first, second, last, *biases = weights
    hidden = torch.baddbmm(biases[0], x.expand(MEMBERS, -1, -1), first).relu()
    return torch.baddbmm(biases[2], torch.baddbmm(biases[1], hidden, second).relu(), last)[..., 0]
