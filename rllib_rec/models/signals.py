"""The default action space: the action weighs signals, which are added to the ranker's scores.

Nothing here knows how users behave. The signals and the state are general ones, at several time scales.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.data.categories import categories
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.errors import UserError
from rllib_rec.models.action_space import ActionSpace, Shape, View
from rllib_rec.models.ranker import Ranker
from rllib_rec.models.response import Response, ResponseModel
from rllib_rec.models.session import TRAITS, ItemTable, Session

LEARNED = ("staying", "reward")
# The learned signals are already in the units of a score, and need less weight.
LEARNED_SCALE = 0.5


class WeightedSignals(ActionSpace):
    has_clock = True
    ranker: Ranker
    fading: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        settings, self.steps, self.slate = config.signals, config.env.steps, config.env.slate
        self.weight, self.repeats = settings.weight, shape["repeats"]
        self.session_repeats = shape.get("session_repeats", False)
        self.ranker = Ranker(config, shape["ranker"])
        self.table = ItemTable(shape["items"], shape["categories"])
        self.response = ResponseModel(shape["items"], self.steps, settings.window) if settings.learned else None
        decays = torch.tensor(sorted(settings.decays))[:, None]
        self.register_buffer("fading", (1 - decays) * decays ** torch.arange(self.steps), persistent=False)

        kinds = ("same category", "repeated category", "same topic")
        self.names = [f"{kind} {decay:g}" for kind in kinds for decay in sorted(settings.decays)]
        self.names += ["liked category", "liked topic", *TRAITS, *LEARNED * settings.learned]
        self.action_size, self.state_size = len(self.names), 7 + 5 * len(decays) + 2 * settings.learned
        self.actor_widths, self.critic_widths = (settings.hidden,) * 2, (config.critic.hidden,) * 2

    @classmethod
    def shape_of(cls, dataset: Dataset, config: Config) -> Shape:
        if config.env.candidates == "sample":
            raise UserError("env.candidates=sample is the classic episode: set model.encoder=drr with it.")
        kinds = min(categories(dataset).shape[1], config.signals.categories)
        sizes = {"items": dataset.items, "categories": kinds, "repeats": dataset.repeats}
        return sizes | {"ranker": Ranker.shape_of(dataset, config)}

    def start_from(self, dataset: Dataset) -> None:
        self.ranker.start_from(dataset)
        self.table.start_from(dataset)

    def state(self, observation: np.ndarray) -> Tensor:
        return to_tensor(observation, self.fading)

    @torch.no_grad()
    def observer(self, history: Events) -> Callable[[Feedback], View]:
        scorer, vectors = self.ranker.scorer(history), self.table.rows[:-1]
        if self.response:
            vectors = torch.cat([vectors, self.response.item_effects(slice(None))], 1)
        known = to_tensor(np.log1p(history.lengths).astype(np.float32) / 4, vectors)
        answered: dict[bytes, Tensor] = {}

        @torch.no_grad()
        def observe(feedback: Feedback) -> View:
            # Within a slate the ranker hears nothing new.
            if (key := feedback.shown.tobytes() + feedback.liked.tobytes()) not in answered:
                answered.clear()
                answered[key] = scorer(feedback)
            shown, liked = self.table.recent(feedback, self.steps)
            session = self.table.session(shown, liked)
            response = self.response(session) if self.response else None
            directions, topics = self._directions(session, response, vectors.shape[1])
            observation = self._observation(session, response, topics, known, feedback)
            seen = Feedback(feedback.user, shown, liked, overflow=feedback.overflow)
            return View(
                to_numpy(observation),
                vectors,
                answered[key],
                directions,
                topics[:, -2:].flatten(1),
                lambda: seen.get_excluded(len(vectors), self.session_repeats) + [history] * (not self.repeats),
            )

        return observe

    def _directions(self, session: Session, response: Response | None, width: int) -> tuple[Tensor, Tensor]:
        """A row for each of `names`; and the fading means of the categories, the last one of those liked."""
        scales, items, columns = len(self.fading), session.items, self.table.rows.shape[1]
        weights = torch.cat(
            [self.fading.expand(len(session.liked), -1, -1), (self.fading[-1] * session.liked)[:, None]], 1
        )
        flags, categories, topics = (weights @ part for part in items[:3])

        directions = flags.new_zeros(len(flags), self.action_size, width)
        facing = self.table.split(directions[:, :, :columns])
        facing.unit_categories[:, :scales] = categories[:, :-1]
        # Squared, so that a second showing of a category counts for more than the first.
        facing.categories[:, scales : 2 * scales] = flags[:, :-1].square() / self.fading[:, :1]
        facing.topics[:, 2 * scales : 3 * scales] = topics[:, :-1]
        facing.unit_categories[:, 3 * scales], facing.topics[:, 3 * scales + 1] = categories[:, -1], topics[:, -1]
        facing.traits[:, 3 * scales + 2 :].diagonal(dim1=1, dim2=2).fill_(1)
        if response:
            facing.categories[:, -2], directions[:, -2, -2] = -response.category_hazards, -1
            facing.unit_categories[:, -1], directions[:, -1, -1] = response.category_rewards, 1
            facing.novelty[:, -1] = response.novelty_reward
            directions[:, -2:] *= LEARNED_SCALE
        return directions.mul_(self.weight), categories

    def _observation(
        self, session: Session, response: Response | None, categories: Tensor, known: Tensor, feedback: Feedback
    ) -> Tensor:
        steps, likes, novelty = session.shown.sum(1), session.liked.sum(1), session.items.novelty
        misses_in_a_row = (session.liked.cumsum(1) == 0).sum(1).minimum(steps)
        place = 0 if feedback.above is None else feedback.above.shape[1] % self.slate / self.slate
        clock = [
            2 * steps / self.steps - 1,
            0.75 ** (self.steps - 1 - steps).clamp(min=0),
            0.5**steps,
            0 * steps + place,
        ]
        user = [known, 2 * likes / (steps + 2), 1 - 0.7**misses_in_a_row]
        learned = (
            [response.reward, response.category_hazards.tanh().mean(1) + response.hazard.tanh()] if response else []
        )
        series = torch.stack([session.liked, novelty, 4 * session.liked * novelty, session.items.traits[..., 2]], 1)
        means = [2 * (series @ self.fading.T).flatten(1), 2 * categories[:, :-1].square().sum(2)]
        return torch.cat([torch.stack(clock + user + learned, 1), *means], 1)
