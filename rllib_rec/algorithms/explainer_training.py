"""Fit the explaining critic to whole episodes of the served policy, so that no bootstrap or noise biases it."""

import numpy as np
import torch
from torch import Tensor

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.method import Losses, adam
from rllib_rec.arrays import to_numpy, to_tensor, top_k
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.feedback import Feedback
from rllib_rec.env.features import StepFeatures
from rllib_rec.env.playing import play
from rllib_rec.env.training import CatalogueEpisodes
from rllib_rec.models.action_space import View
from rllib_rec.models.explainer import Explainer
from rllib_rec.models.session import like_worth

BATCH, LEARNING_RATE = 256, 0.003
# All traits together count for this much of one outcome, or they would crowd the reward out.
TRAIT_WEIGHT = 0.5


class ExplainerTraining:
    def __init__(self, agent: Agent, explainer: Explainer, dataset: Dataset, config: Config) -> None:
        self.agent, self.explainer, self.dataset, self.config = agent, explainer, dataset, config
        self.features = StepFeatures(dataset, config.env)
        self.optimizer = adam((list(explainer.parameters()), LEARNING_RATE))

    def update(self, random: np.random.Generator) -> Losses:
        explainer, (inputs, sums) = self.explainer, self.examples(random)
        outcomes, traits = len(self.features.outcomes), self.features.traits.shape[1]
        weights = sums.new_tensor([1] * outcomes + [TRAIT_WEIGHT / traits] * traits)
        updates = self.config.critic.explaining_updates
        for number, rows in enumerate(to_tensor(random.integers(len(sums), size=(updates, BATCH)), sums)):
            predicted, real = explainer(inputs[rows]), sums[rows]
            # The feature loss trains only the predictions, and the value loss only the combiner's bend.
            value_error = explainer.combiner(predicted.detach()) - real @ explainer.combiner.weights
            loss = ((predicted - real).square() @ weights + value_error.square()).mean()
            loss.backward()
            self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - number / updates)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {"explainer_loss": loss}

    @torch.no_grad()
    def examples(self, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """For each step played, the critic's inputs and the discounted sums that followed.

        Half of the users get, at one step, another of the policy's best items: an explanation compares two.
        Their earlier steps were not followed by the policy alone, and are left out.
        """
        agent, users, steps = self.agent, self.config.env.users, self.config.env.steps
        episodes, everyone = CatalogueEpisodes(self.dataset, self.config, users), np.arange(users)
        observe = agent.space.observer(episodes.reset(everyone, random))
        detour, views = random.integers(-steps, steps, users), list[View]()
        inputs, features, valid = (list[np.ndarray]() for _ in range(3))

        def scorer(feedback: Feedback) -> Tensor:
            views[:] = [view := observe(feedback)]
            scores = agent.scores_of(view) + episodes.candidates.mask
            turning = to_tensor(np.flatnonzero(detour == len(inputs)), scores)
            best = top_k(scores[turning], self.config.model.shortlist)
            other = best.gather(1, to_tensor(random.integers(best.shape[1], size=(len(best), 1)), best))
            scores[turning, other[:, 0]] += 1e6
            return scores

        for step, playing in play(episodes, scorer, everyone, random):
            valid.append(playing & (detour <= len(inputs)))
            item = to_tensor(step.item[:, None], agent.acting).long()
            inputs.append(to_numpy(self.explainer.inputs(views[0], item, np.full(users, len(inputs))))[:, 0])
            features.append(
                playing[:, None] * self.features(step._replace(reward=step.reward / like_worth(self.dataset)))
            )
        for earlier, later in zip(features[-2::-1], features[::-1], strict=False):
            earlier += self.explainer.gamma * later
        kept = np.stack(valid) if np.any(valid) else np.ones((len(valid), users), bool)
        return to_tensor(np.stack(inputs)[kept], agent.acting), to_tensor(np.stack(features)[kept], agent.acting)
