"""RLlib's episode callbacks. They need an object for each episode, so these are built only if one is listening."""

from typing import Any

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list

from rllib_rec.algorithms.returns import Columns

HOOKS = (
    "on_environment_created",
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)


def is_listening(config: Any) -> bool:
    overridden = (
        getattr(each, hook) is not getattr(RLlibCallback, hook)
        for each in force_list(config.callbacks_class)
        for hook in HOOKS
    )
    return any(overridden) or any(getattr(config, f"callbacks_{hook}") for hook in HOOKS)


class EpisodeCallbacks:
    """Tells of each rollout once it is sampled. An episode is one user's, and its actions are the items shown."""

    def __init__(self, runner: Any, worth: float) -> None:
        self.runner, self.worth = runner, worth
        self.objects = [each() for each in force_list(runner.config.callbacks_class)]
        self.episodes: dict[int, SingleAgentEpisode] = {}

    def __call__(self, rollout: Columns) -> None:
        touched = {}
        for step, slot in np.argwhere(rollout["live"]).tolist():
            row = {name: column[step, slot] for name, column in rollout.items()}
            if (episode := self.episodes.get(slot)) is None:
                episode = self.episodes[slot] = SingleAgentEpisode()
                self._tell_of("on_episode_created", slot)
                episode.add_env_reset(row["observation"])
                self._tell_of("on_episode_start", slot)
            ending = {"terminated": bool(row["terminated"]), "truncated": bool(row["ended"] > row["terminated"])}
            item, reward = int(row["item"]), float(row["reward"] * self.worth)
            episode.add_env_step(
                row["next_observation"], item, reward, {"item": item, "liked": bool(row["liked"])}, **ending
            )
            touched[episode.id_] = episode
            self._tell_of("on_episode_step", slot)
            if row["ended"]:
                self._tell_of("on_episode_end", slot, prev_episode_chunks=[])
                del self.episodes[slot]
        self.tell("on_sample_end", samples=list(touched.values()))

    def _tell_of(self, hook: str, slot: int, **more: Any) -> None:
        runner = self.runner
        self.tell(hook, episode=self.episodes[slot], env_index=slot, env=runner.env, rl_module=runner.module, **more)

    def tell(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.runner.config, f"callbacks_{hook}")
        make_callback(
            hook,
            self.objects,
            functions,
            kwargs=arguments | {"env_runner": self.runner, "metrics_logger": self.runner.metrics},
        )
