"""Play held-out users through the user model."""

from collections.abc import Iterator

import numpy as np

from rllib_rec.blocks import in_blocks
from rllib_rec.config import Config
from rllib_rec.data.cases import Cases
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.env.candidates import CatalogueCandidates
from rllib_rec.env.episodes import Episodes
from rllib_rec.env.playing import play
from rllib_rec.env.user_models import user_models
from rllib_rec.env.user_models.base import Items, Step
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.policy import Policy

# Each step of an episode scores the whole catalogue, so fewer users play where it is large.
EPISODE_CELLS, FEWEST_EPISODES = 25_000_000, 200


def episode_returns(policy: Policy, cases: Cases, dataset: Dataset, config: Config, users: int) -> Metric:
    """The total reward of one episode over the whole catalogue for each of the first `users` cases."""

    def played(block: np.ndarray) -> np.ndarray:
        steps = episode_steps(policy, cases.take(block), dataset, config)
        return sum((step.reward for step, _ in steps), np.zeros(len(block)))

    players = min(users, len(cases.users), max(EPISODE_CELLS // dataset.items, FEWEST_EPISODES))
    returns = np.concatenate(in_blocks(played, players, dataset.items))
    return Metric(returns, np.ones_like(returns))


def episode_steps(policy: Policy, cases: Cases, dataset: Dataset, config: Config) -> Iterator[tuple[Step, np.ndarray]]:
    """Every policy meets the same users, and their user models start from the same draws."""
    random = np.random.default_rng([config.split.seed, int(cases.seeds[0])])
    episodes = held_out_episodes(cases, dataset, config, random)
    return play(episodes, policy.scorer(cases.episode_history), cases.seeds, random)


def held_out_episodes(
    cases: Cases, dataset: Dataset, config: Config, random: np.random.Generator
) -> Episodes[CatalogueCandidates]:
    slots, positives = np.arange(len(cases.users)), cases.episode_positives
    candidates = CatalogueCandidates(len(slots), dataset.items, config, dataset.session_repeat_probability)
    episodes = Episodes(config, dataset.items, candidates, user_models(config.env, Items.of(dataset), cases))
    masked = Events.empty(len(slots)) if dataset.repeats else cases.episode_history
    lengths = candidates.reset(slots, masked, positives.where(positives.item < dataset.items))
    episodes.begin(slots, cases.users, lengths, random)
    return episodes
