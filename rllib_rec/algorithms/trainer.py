"""All the learning of one agent: its ranker, its algorithm, its learned signals and its explaining critic."""

from typing import Any

import numpy as np

from rllib_rec.algorithms.agent import Agent, arrays_of, load_arrays, method_class
from rllib_rec.algorithms.explainer_training import ExplainerTraining
from rllib_rec.algorithms.method import Losses
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.algorithms.response_training import ResponseTraining
from rllib_rec.algorithms.returns import Columns
from rllib_rec.algorithms.state import restore, state_of
from rllib_rec.arrays import seeded, without_denormals
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.env.learned.planning import evidence
from rllib_rec.errors import Diverged
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.policy import Policy
from rllib_rec.runs.folder import Folder

UPDATE_STREAM, EXPLAINER_STREAM, RESPONSE_STREAM = 1, 3, 5
# The actor is served only if it leads the ranker on validation by this many standard errors.
EVIDENCE = 2


class Trainer:
    """Every random draw is seeded by the seed and a counter, so the counters are the whole random state."""

    def __init__(self, agent: Agent, dataset: Dataset, config: Config, rank: int = 0) -> None:
        self.agent, self.dataset, self.config, self.rank = agent, dataset, config, rank
        agent.start_from(dataset, config)
        with seeded(config.seed + 1):
            self.method = method_class(config)(agent, config)
        space, self.served = agent.space, self.method.served
        self.ranking = RankerTraining(space.ranker, dataset, config) if space.ranker else None
        self.response = ResponseTraining(space.response, space.table, config) if space.response else None
        self.explaining = ExplainerTraining(self.served, agent.explainer, dataset, config) if agent.explainer else None
        idle = config.train.plays == "to_plan" and space.ranker and not config.seeks_return
        self.rollout_length = 0 if idle else self.method.rollout_length
        self.updates = self.iterations = 0

    def go_on_from(self, start: dict[str, Any]) -> None:
        """Take an earlier model's weights as the first ones."""
        load_arrays(self.agent, {name: array for name, array in start["agent"].items() if name != "shape"})
        if self.served is not self.agent:
            self.served.load_state_dict(self.agent.state_dict())
        restore(self.method, start["networks"])
        if ranker := self.agent.space.ranker:
            self.ranking = RankerTraining(ranker, self.dataset, self.config)
            # The count ends where it was, or each night's model would take longer to bring up to date.
            self.ranking.progress["updates"] = max(int(ranker.updates) - self.ranking.updates, 0)

    def share_ranker(self, folder: Folder) -> None:
        if self.ranking:
            self.ranking.shared = folder

    def begin_iteration(self) -> dict[str, float]:
        """The ranker learns first, and then stays as it is while the policy plays."""
        return _checked(self.ranking.iterate(), "ranking.lr") if self.ranking else {}

    def learn(self, rollout: Columns, steps: range) -> dict[str, float]:
        random = np.random.default_rng([self.config.seed, UPDATE_STREAM, self.rank, steps.start])
        share = slice(self.rank, None, max(self.config.resources.learners, 1))
        shard = {name: column[:, share] for name, column in rollout.items()}
        with without_denormals():
            updates, losses = self.method.update(shard, steps, random)
            if self.response:
                # Every learner fits the whole rollout with the same seed, so their response models stay identical.
                response_rng = np.random.default_rng([self.config.seed, RESPONSE_STREAM, steps.start])
                losses = losses | self.response.update(rollout, response_rng)
        self.updates += updates
        return _checked(_floats(losses), f"{self.config.algorithm}.lr or the noise")

    def end_iteration(self) -> dict[str, float]:
        self.iterations += 1
        plays, losses = bool(self.rollout_length), Losses()
        if plays and self.agent.space.ranker:
            self.agent.acting.fill_(self._actor_helps(self.agent.space.ranker))
        if self.explaining:
            with without_denormals():
                random = np.random.default_rng([self.config.seed, EXPLAINER_STREAM, self.iterations])
                losses = self.explaining.update(random)
        converged = not plays and self.ranking is not None and self.ranking.finished
        return _floats(losses) | {"updates": self.updates, "acting": int(self.agent.acting), "converged": converged}

    def _actor_helps(self, ranker: Policy) -> bool:
        """The action is trained for the return, and on a ranking metric could only be lucky."""
        if not self.config.seeks_return:
            return False
        if (finding := evidence(self.config.env, self.dataset)) and not finding.worth_planning:
            return False
        self.agent.acting.fill_(True)
        gains = self._returns(self.served) - self._returns(ranker)
        return bool(gains.mean() > EVIDENCE * gains.std() / len(gains) ** 0.5)

    def _returns(self, policy: Policy) -> np.ndarray:
        dataset, config = self.dataset, self.config
        return episode_returns(policy, dataset.validation, dataset, config, config.evaluation.episode_users).totals

    def state(self) -> dict[str, Any]:
        optimizers = {name: {"optimizer": state_of(part)["optimizer"]} for name, part in self._fitted().items()}
        counters = {"updates": self.updates, "iterations": self.iterations}
        ranking = {"ranking": self.ranking.state()} if self.ranking else {}
        return {"agent": arrays_of(self.agent), "method": state_of(self.method)} | ranking | optimizers | counters

    def restore(self, state: dict[str, Any]) -> None:
        load_arrays(self.agent, state["agent"])
        for name, part in (self._fitted() | {"method": self.method}).items():
            restore(part, state[name])
        if self.ranking:
            self.ranking.restore(state["ranking"])
        self.updates, self.iterations = state["updates"], state["iterations"]

    def _fitted(self) -> dict[str, object]:
        return {name: part for name, part in [("response", self.response), ("explaining", self.explaining)] if part}


def _floats(losses: Losses) -> dict[str, float]:
    return {name: loss.item() for name, loss in losses.items()}


def _checked(losses: dict[str, float], remedy: str) -> dict[str, float]:
    for name, loss in losses.items():
        if not abs(loss) < 1e12:
            raise Diverged(f"Diverged: {name} is {loss:g}. Lower {remedy}.")
    return losses
