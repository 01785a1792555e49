"""An action space with its actor: all that is evaluated, exported and served."""

import copy
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.algorithms import ALGORITHMS
from rllib_rec.arrays import seeded, to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.config.loading import with_values
from rllib_rec.config.members import member
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.env.features import StepFeatures
from rllib_rec.models.action_space import ActionSpace, Shape, View
from rllib_rec.models.encoders import ENCODERS
from rllib_rec.models.explainer import Explainer
from rllib_rec.models.signals import WeightedSignals
from rllib_rec.policy import Policy, Scorer

if TYPE_CHECKING:
    from rllib_rec.algorithms.method import Method
    from rllib_rec.models.ranker import Ranker


def method_class(config: Config) -> type[Method]:
    return member(config.algorithm, ALGORITHMS)


def space_class(config: Config) -> type[ActionSpace]:
    """An encoder serves a ranker, whose scores the action adjusts, unless it is a whole action space itself."""
    encoder = member(config.model.encoder, ENCODERS)
    return encoder if issubclass(encoder, ActionSpace) else WeightedSignals


def on_this_machine(config: Config) -> Config:
    """A process that was given no GPU works on its processor."""
    return (
        config if torch.cuda.is_available() else with_values(config, {"resources.device": "cpu", "resources.gpus": 0})
    )


class Agent(nn.Module, Policy):
    acting: Tensor
    """Whether the actor is served. It is not where validation finds it no better than the ranker alone."""

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.shape, self.simulated = shape, config.plans
        method = method_class(config)
        with seeded(config.seed):
            self.space = space = space_class(config)(config, shape)
            self.actor = method.actor_class(space, config)
            self.explainer = None
            if space.ranker and config.critic.combiner != "none":
                self.explainer = Explainer(config, shape, space.state_size + space.action_size, method.gamma(config))
        self.register_buffer("acting", torch.tensor(space.ranker is None))
        self.to(config.resources.device)

    @staticmethod
    def shape_of(dataset: Dataset, config: Config) -> Shape:
        features = StepFeatures(dataset, config.env)
        named = {"features": features.names, "reward_weights": features.reward_weights}
        return space_class(config).shape_of(dataset, config) | named | {"session_repeats": dataset.session_repeats}

    def start_from(self, dataset: Dataset, config: Config) -> None:
        self.space.start_from(dataset)
        self.start_explainer(dataset, config)

    def start_explainer(self, dataset: Dataset, config: Config) -> None:
        if self.explainer:
            traits = StepFeatures(dataset, config.env).traits
            self.explainer.traits[:, -traits.shape[1] :] = torch.tensor(traits)

    def trained_by_reward(self) -> list[nn.Parameter]:
        return [*self.space.trained_by_reward(), *self.actor.parameters()]

    def twin(self) -> Self:
        """With its own copy of what the reward trains, and sharing the rest."""
        shared = [self.explainer, self.acting, None if self.space.trained_by_reward() else self.space]
        return copy.deepcopy(self, {id(part): part for part in shared if part is not None})

    @property
    def ranker(self) -> Ranker | None:
        return self.space.ranker

    @property
    def serves_new_users(self) -> bool:
        return self.space.ranker is not None

    @property
    def repeats(self) -> bool | None:
        """Whether it was trained to recommend items again; None if it leaves that to the log."""
        return self.shape.get("repeats")

    @property
    def session_repeats(self) -> bool:
        """Whether it was trained to recommend a liked item again within a session."""
        return self.shape.get("session_repeats", False)

    @property
    def features(self) -> tuple[str, ...]:
        """What the explaining critic predicts, if there is one."""
        return self.explainer.features if self.explainer else ()

    @property
    def plans(self) -> bool:  # type: ignore[override]
        return self.simulated and self.space.ranker is not None and bool(self.acting)

    @torch.no_grad()
    def scorer(self, history: Events) -> Scorer:
        if self.space.ranker and not self.acting:
            return self.space.ranker.scorer(history)
        observe = self.space.observer(history)
        return lambda feedback: self.scores_of(observe(feedback))

    @torch.no_grad()
    def scores_of(self, view: View) -> Tensor:
        if view.base is not None and not self.acting:
            return view.base.clone()
        return self.actor.scores(view, self.space.state(view.observation))

    @torch.no_grad()
    def predicted_sums(self, history: Events, feedback: Feedback, items: list[int]) -> tuple[Tensor, Callable]:
        """For one user: a row of `features` for each of `items`, and the function that values such rows."""
        assert self.explainer is not None
        view, steps = self.space.observer(history)(feedback), (feedback.shown < self.shape["items"]).sum(1)
        inputs = self.explainer.inputs(view, to_tensor(np.array([items]), self.acting), steps)
        return self.explainer(inputs)[0], self.explainer.combiner

    def item_vectors(self) -> Tensor:
        """As learned. Padding may follow the items."""
        return self.ranker.present().vectors if self.ranker else self.space.get_parameter("items")

    def arrays(self) -> dict[str, np.ndarray]:
        return arrays_of(self) | {"shape": np.frombuffer(json.dumps(self.shape).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, config: Config, arrays: dict[str, np.ndarray]) -> Self:
        agent = cls(on_this_machine(config), json.loads(arrays["shape"].tobytes()))
        load_arrays(agent, {name: array for name, array in arrays.items() if name != "shape"})
        return agent.requires_grad_(False)


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: to_numpy(tensor).copy() for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(array.copy()) for name, array in arrays.items()})
