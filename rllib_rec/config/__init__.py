"""The one declaration of every setting. YAML, `--set`, search spaces and the reference page all read it."""

from typing import Any, Self

from pydantic import Field, model_validator

from rllib_rec.config.algorithms import Critic, Ddpg, Dqn, Noise, Ppo, Replay, Signals, Train
from rllib_rec.config.data import Columns, Data, Synthetic
from rllib_rec.config.env import Env
from rllib_rec.config.evaluation import Evaluation, Split
from rllib_rec.config.ranker import Model, Ranking
from rllib_rec.config.section import Section
from rllib_rec.config.sweep import Range, Resources, Sweep

# Pickles of format 1 find the sections here.
__all__ = ["Columns", "Config", "Synthetic"]


class Config(Section):
    seed: int = Field(0, ge=0, lt=2**31)
    """Seed of the weights, episodes, noise and replay."""
    algorithm: str = "ddpg"
    """`ddpg` (TD3 is its settings), `ppo`, `dqn`, `supervised` for the ranker alone, or your own `module:Class`."""
    data: Data = Data()
    split: Split = Split()
    env: Env = Env()
    model: Model = Model()
    signals: Signals = Signals()
    critic: Critic = Critic()
    noise: Noise = Noise()
    ddpg: Ddpg = Ddpg()
    ppo: Ppo = Ppo()
    dqn: Dqn = Dqn()
    replay: Replay = Replay()
    ranking: Ranking = Ranking()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    sweep: Sweep = Sweep()
    resources: Resources = Resources()
    search: dict[str, list[Any] | Range] = {}
    """Keys to vary, each with a list of values or a range: `{low: 0.001, high: 0.1, log: true}`."""

    @property
    def plans(self) -> bool:
        """Whether what is shown now changes what later steps earn."""
        return bool(self.env.simulated) or self.env.slate > 1

    @property
    def seeks_return(self) -> bool:
        """Whether an actor trained for the return could be of use."""
        return self.plans or self.sweep.objective == "episode_return"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.resources.device == "cuda") != (self.resources.gpus > 0):
            raise ValueError("resources.device=cuda and resources.gpus above 0 go together: set both")
        if self.resources.learners > 1 and 0 < self.resources.gpus < 1:
            raise ValueError("two learners cannot share a GPU: set resources.gpus=1, or resources.learners=1")
        if self.resources.learners > self.env.users:
            raise ValueError("each learner takes a share of env.users: set resources.learners no higher")
        return self
