import numpy as np

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.algorithms.returns import n_step_transitions
from tests.support import tiny

RANDOM = np.random.default_rng(0)


def looping(changes):
    return LocalLoop(*tiny(changes))


def learning(changes):
    """A method, and the one-step transitions of twelve steps of 32 users."""
    loop = looping(changes)
    method, (rollout, _) = loop.trainer.method, loop.sampler.sample(12, 0)
    batch = n_step_transitions(rollout, list(method.stored), 1, 0.5)
    return method, batch | {"weight": np.ones(len(batch["reward"]), np.float32)}


def make_constant(network, value):
    network[-1].weight.data.zero_()
    network[-1].bias.data.fill_(value)
