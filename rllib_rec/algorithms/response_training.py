"""Fit the learned signals to what users did in each rollout."""

import numpy as np
import torch
from torch import Tensor

from rllib_rec.algorithms.method import Losses, adam
from rllib_rec.algorithms.returns import Columns, flat
from rllib_rec.arrays import rows_of, to_tensor
from rllib_rec.config import Config
from rllib_rec.models.response import ResponseModel
from rllib_rec.models.session import ItemTable

BATCH, STEPS_PER_UPDATE = 256, 512


class ResponseTraining:
    def __init__(self, model: ResponseModel, table: ItemTable, config: Config) -> None:
        self.model, self.table = model, table
        self.optimizer = adam((list(model.parameters()), config.signals.lr))

    def update(self, rollout: Columns, random: np.random.Generator) -> Losses:
        rows = flat(rollout, {name: rollout[name] for name in ("shown", "answers", "item", "liked", "left", "reward")})
        if not rows["left"].any() and (rows["reward"] == rows["liked"]).all():
            return {}  # That is what the model assumes until it sees otherwise.
        for batch in random.integers(len(rows["item"]), size=(1 + len(rows["item"]) // STEPS_PER_UPDATE, BATCH)):
            loss = self.loss({name: column[batch] for name, column in rows.items()})
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {"response_loss": loss}

    def loss(self, batch: Columns) -> Tensor:
        """The log loss of leaving, and the squared error of what the likes paid."""
        table = self.table
        item, liked, left, paid = (to_tensor(batch[name], table.rows) for name in ("item", "liked", "left", "reward"))
        session = table.session(batch["shown"], batch["answers"])
        hazard, reward = self.model.predict(session, item, table.split(rows_of(table.rows, item)))
        leaving = torch.where(left, -(1e-6 - (-hazard).expm1()).log(), hazard).mean()
        return leaving + (liked * (reward - paid).square()).sum() / liked.sum().clamp(min=1)
