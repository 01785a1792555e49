"""The ranker and its supervised training."""

from typing import Literal

from pydantic import Field, PositiveFloat

from rllib_rec.config.section import Section


class Model(Section):
    encoder: str = "taste"
    """`taste` or `attention`, which read history and feedback; `drr`, a vector per user; or `module:Class`."""
    dim: int = Field(64, ge=1, le=1024)
    """Size of the learned item vectors."""
    hidden: int = Field(192, ge=2, le=8192)
    """Width of the encoder's hidden layer."""
    recent: int | None = Field(None, ge=0, le=500)
    """Latest likes read in order. Unset: 5 for `drr`, 30 for `attention`, 20 with `split.by=time` or `last`, else 0."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout in the encoder's hidden layer."""
    features: bool = True
    """Learn from the columns of the items file, so that rare and new items borrow from their like."""
    half_lives: list[PositiveFloat] = [0.002, 0.01, 0.05, 0.25]
    """With `split.by=time`, an item's likes are also counted with each of these half-lives, as shares of the rows."""
    neighbours: int = Field(32, ge=0, le=1000)
    """With `split.by=time` or `last`, the items most often liked next to each item, whose counts the ranker reads."""
    shrinkage: float = Field(10, gt=0)
    """An item with this many rows has half of a vector of its own; the rest comes from its features and counts."""
    reliance: float | None = Field(None, ge=0, le=1)
    """With `split.by=time`, the say of the user vector: at 0, counts alone rank. Unset: validation picks 0.5 or 1."""
    posterior_share: float = Field(0.75, ge=0, le=1)
    """The share of the closed-form posterior in the score of a user with no history, after a few misses."""
    input_noise: float = Field(0.1, ge=0)
    """Standard deviation of the noise on the encoder's inputs in training, for a long history."""
    shortlist: int = Field(8, ge=2, le=500)
    """The best items, among which `dqn` always chooses and the explaining critic learns to compare."""
    serve: Literal["target", "online"] = "target"
    """Which weights are evaluated and served. The target ones are a running average of the online ones."""


class Ranking(Section):
    enabled: bool = True
    """Train the ranker. Off, it ranks by popularity and the posterior alone. `drr` has no ranker."""
    lr: float = Field(0.003, gt=0)
    """Adam's learning rate for what the ranking loss trains."""
    weight_decay: float | None = Field(None, ge=0)
    """Decoupled weight decay on the same. Unset: from 1.6 for small logs to 0.1 for large ones."""
    misses: float = Field(0.3, ge=0)
    """Weight of a second softmax, on hidden misses, which shares the item vectors."""
    histories: int = Field(256, ge=1, le=65_536)
    """Users whom each update ranks for from their history alone."""
    episodes: int = Field(32, ge=0, le=65_536)
    """Users whom each update ranks for in mid-episode."""
    sample: int = Field(1024, ge=16)
    """In a catalogue larger than this, the softmax covers a sample of about this many items, mostly popular ones."""
    new_users: float = Field(0.5, ge=0, le=1)
    """Share of the users in mid-episode who have no history."""
    short_histories: float = Field(0.15, ge=0, le=1)
    """Share of the users of whose history only a few rows are revealed."""
    horizon: float = Field(0.1, gt=0, le=1)
    """With `split.by=time`, the likes to predict are within this share of the rows after a cut."""
    lookahead: float = Field(0.6, ge=0, le=1)
    """With `split.by=last`, the weight of each like to predict against that of the one before it."""
    focus: float | None = Field(None, ge=0, le=4)
    """How far the loss favours the top of the list; 0 is the plain softmax. Unset: 1 with `split.by=time`, else 0.3."""
    cold_items: float = Field(1.0, ge=0)
    """Without `split.by=time`, an item of n rows poses as new in this / (this + n) of the updates."""
    session_steps: int = Field(40, ge=1, le=1000)
    """Most answers that a user in mid-episode has given."""
    updates: int | None = Field(None, ge=1)
    """Updates in an iteration. Unset: grows with the number of training likes."""
    average: float = Field(0.02, gt=0, le=1)
    """Share of the trained weights that their running average takes after each update."""
    update_share: float = Field(0.2, ge=0)
    """Bringing a ranker up to date on newer rows takes this share of its updates, kept only if they validate."""
    patience: int = Field(3, ge=1)
    """The ranker's training ends after this many iterations without a better validation figure."""
