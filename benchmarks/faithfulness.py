"""How far explanations can be trusted: the explaining critic's predictions beside real rollouts of the test users."""

import numpy as np
import torch

from rllib_rec.env.features import StepFeatures
from rllib_rec.env.playing import play
from rllib_rec.evaluation.episodes import held_out_episodes


@torch.no_grad()
def faithfulness(agent, cases, dataset, config):
    """For each group of features, the critic's RMS error over that of the best constant for each step."""
    random, features, explainer = np.random.default_rng(0), StepFeatures(dataset, config.env), agent.explainer
    observe, views, steps = agent.space.observer(cases.episode_history), [], []

    def scorer(feedback):
        views[:] = [observe(feedback)]
        return agent.scores_of(views[0])

    for step, playing in play(held_out_episodes(cases, dataset, config, random), scorer, cases.seeds, random):
        inputs = explainer.inputs(views[0], torch.tensor(step.item[:, None]).long(), np.full(len(playing), len(steps)))
        steps.append((explainer(inputs)[:, 0].numpy(), features(step) * playing[:, None], playing[:, None]))
    predicted, real, there = map(np.stack, zip(*steps, strict=True))
    for step in reversed(range(len(real) - 1)):
        real[step] += explainer.gamma * real[step + 1]
    constant = real.sum(1, keepdims=True) / there.sum(1, keepdims=True)
    errors, names = [((real - guess) ** 2 * there).sum((0, 1)) for guess in (predicted, constant)], features.names
    groups = {name.partition(":")[0] for name in names} - {"miss"}
    columns = {group: np.char.startswith(names, group) for group in sorted(groups)}
    sums = {group: (errors[0][own].sum(), errors[1][own].sum()) for group, own in columns.items()}
    return {group: float((critic / constant) ** 0.5) for group, (critic, constant) in sums.items() if constant}
