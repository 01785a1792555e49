"""The user's own Tune callbacks, from `sweep.callbacks`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ray import tune
from ray.tune.callback import CallbackList

from rllib_rec.config import Config
from rllib_rec.config.members import member
from rllib_rec.errors import ClusterRefused, UserError
from rllib_rec.sweep.progress import StopOnError

HOOK_NAMES = [name for name in vars(tune.Callback) if name == "setup" or name.startswith("on_")]


def build_user_callbacks(config: Config) -> list[tuple[str, tune.Callback]]:
    callbacks = []
    for name in config.sweep.callbacks:
        cls = member(name, {})
        if not (isinstance(cls, type) and issubclass(cls, tune.Callback)):
            raise UserError(f"sweep.callbacks names {name}, which is not a subclass of ray.tune.Callback.")
        try:
            callbacks.append((name, cls()))
        except Exception as error:
            hint = " To give it arguments, name a subclass that does." * isinstance(error, TypeError)
            raise UserError(f"The callback {name}() raised {error!r}.{hint}") from error
    return callbacks


def guard_callback(name: str, callback: tune.Callback, stopper: StopOnError) -> tune.Callback:
    """An exception in `setup` rejects the sweep. One in a later hook stops it, to be resumed."""

    def call_hook(hook_name: str, hook: Callable[..., None], **arguments: Any) -> None:
        try:
            hook(**arguments)
        except Exception as error:
            message = f"The callback {name} raised {error!r} in {hook_name}"
            if hook_name == "setup":
                raise ClusterRefused(
                    f"{message}, so no trial was started: fix it and run the command again."
                ) from error
            stopper.error = stopper.error or message

    guarded = CallbackList([callback])
    for hook_name in HOOK_NAMES:
        setattr(guarded, hook_name, partial(call_hook, hook_name, getattr(guarded, hook_name)))
    return guarded
