"""Train a recommender with DDPG on Ray RLlib. Each name is imported on first use, as Ray and torch are slow to load."""

import importlib
from typing import Any

_HOMES = {
    "inspect": "data.inspection",
    "load_config": "config.loading",
    "train": "sweep.launch",
    "run_sweep": "sweep.launch",
    "resume": "sweep.launch",
    "export": "sweep.exporting",
    "trials": "runs.tables",
    "history": "runs.tables",
    "result_grid": "sweep.results",
    "evaluate": "sweep.evaluating",
    "report": "serving.reporting",
    "load": "serving.loading",
    "estimate": "serving.estimation",
    "serve": "serving.http.app",
    "Recommender": "serving.recommender",
    "DDPG": "rllib.algorithm",
    "DDPGConfig": "rllib.config",
    "MultiUserEnv": "env.multi_agent",
    "OneUserEnv": "env.views",
    "start_ray": "rllib.startup",
    "UserError": "errors",
    "TrialFailed": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
