"""The reinforcement learning."""

from typing import Annotated, Literal

from pydantic import Field

from rllib_rec.config.section import Section


class Signals(Section):
    weight: float = Field(8.0, gt=0)
    """What an action of 1 adds to an item's score, in logits, for each unit of a signal."""
    decays: list[Annotated[float, Field(ge=0, lt=1)]] = Field([0.3, 0.7, 0.92], min_length=1, max_length=8)
    """The time scales at which the session is remembered."""
    categories: int = Field(48, ge=1, le=1000)
    """The commonest categories that the signals tell apart."""
    learned: bool = True
    """Learn two more signals from experience: whether the user stays, and what a like will pay."""
    window: int = Field(16, ge=1, le=1000)
    """Latest items whose categories the learned signals read."""
    lr: float = Field(0.007, gt=0)
    """Adam's learning rate for the learned signals."""
    hidden: int = Field(12, ge=1, le=8192)
    """Width of the two hidden layers of the actor that weighs the signals. A wide one fits the critic's noise."""


class Critic(Section):
    combiner: Literal["linear", "mlp", "none"] = "linear"
    """How the explaining critic turns predicted features into a value. `none` trains no such critic."""
    hidden: int = Field(64, ge=1, le=8192)
    """Width of the critics' hidden layers."""
    twin: bool = False
    """TD3: train two critics and bootstrap from the lower."""
    explaining_updates: int = Field(100, ge=1, le=100_000)
    """Updates of the explaining critic after each iteration."""


class Noise(Section):
    sigma: float = Field(0.08, ge=0)
    """Size of each Ornstein-Uhlenbeck kick, with dt = 1. 0 is no noise."""
    theta: float = Field(0.3, ge=0, le=1)
    """Pull back to zero each step. 1 is Gaussian noise."""


class Ddpg(Section):
    gamma: float = Field(0.97, ge=0, le=1)
    """Discount. 0 looks no further than the next reward."""
    n_step: int = Field(6, ge=1, le=100)
    """Rewards summed before the critic bootstraps."""
    tau: float = Field(0.05, gt=0, le=1)
    """Share of the online weights that the targets take after each update."""
    lr: float = Field(0.001, gt=0)
    """Adam's learning rate."""
    actor_speed: float = Field(0.1, gt=0)
    """The actor's learning rate, as a share of `ddpg.lr`."""
    batch_size: int = Field(256, ge=1, le=65_536)
    """Transitions in an update, for each learner."""
    steps_per_update: int = Field(256, ge=1)
    """Recommendations made for each update."""
    policy_gradient: bool = True
    """Train the actor by the critic. Off, the action stays as it began."""
    correction_penalty: float = Field(0.05, ge=0)
    """The cost of each signal's root-mean-square weight, which keeps the policy near its ranker. Not for `drr`."""
    trust_penalty: float = Field(35.0, ge=0)
    """Holds the action near the target actor's, so that tau sets how fast the policy moves. Not for `drr`."""
    policy_delay: int = Field(1, ge=1)
    """TD3: move the actor and the targets in one of this many updates."""
    target_noise: float = Field(0.0, ge=0)
    """TD3: standard deviation of the noise on the target action, which is clipped at 2.5 times this."""


class Ppo(Section):
    gamma: float = Field(0.97, ge=0, le=1)
    """Discount."""
    gae_lambda: float = Field(0.8, ge=0, le=1)
    """Lambda of the returns: 0 bootstraps at once, 1 never."""
    lr: float = Field(0.001, gt=0)
    """Adam's learning rate."""
    clip: float = Field(0.2, gt=0)
    """How far an action's probability ratio may move from 1 and still be rewarded."""
    spread: float = Field(0.25, gt=0)
    """Standard deviation of the action at the start. It is learned from there."""
    rollout: int = Field(20, ge=1, le=1000)
    """Steps of each user between two rounds of updates."""
    epochs: int = Field(4, ge=1, le=100)
    """Passes over each rollout."""
    minibatches: int = Field(8, ge=1, le=1024)
    """Updates in each pass."""


class Dqn(Section):
    gamma: float = Field(0.97, ge=0, le=1)
    """Discount."""
    n_step: int = Field(3, ge=1, le=100)
    """Rewards summed before the network bootstraps."""
    tau: float = Field(0.05, gt=0, le=1)
    """Share of the online weights that the target takes after each update."""
    lr: float = Field(0.003, gt=0)
    """Adam's learning rate."""
    epsilon: float = Field(0.15, ge=0, le=1)
    """Share of training steps that show a random item of the shortlist."""
    batch_size: int = Field(128, ge=1, le=65_536)
    """Transitions in an update, for each learner."""
    steps_per_update: int = Field(128, ge=1)
    """Recommendations made for each update."""
    pool: int = Field(200, ge=2, le=10_000)
    """The ranker's best items, from which the shortlist is picked."""


class Replay(Section):
    capacity: int = Field(30_000, ge=1, le=50_000_000)
    """Transitions kept by each learner."""
    alpha: float = Field(0.0, ge=0, le=1)
    """Prioritized replay: draw by TD error to this power. 0 is uniform."""
    beta: float = Field(0.4, ge=0, le=1)
    """Prioritized replay: how much of its bias importance weights undo at the start."""
    beta_steps: int = Field(2_500_000, ge=1)
    """Prioritized replay: `replay.beta` rises linearly to 1 over this many transitions of each learner."""


class Train(Section):
    iterations: int = Field(10, ge=1, le=100_000)
    """Iterations in a trial. Each ends with validation and a checkpoint."""
    steps_per_iteration: int | None = Field(None, ge=1)
    """Recommendations in an iteration. Unset: grows with the number of training likes."""
    plays: Literal["always", "to_plan"] = "always"
    """`to_plan` trains no actor that cannot be served. Setting `always` yourself admits RL settings even then."""
    grad_clip: float | None = Field(None, gt=0)
    """The most that the norm of an RL update's whole gradient may be."""
