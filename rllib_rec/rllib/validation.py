"""The custom evaluation function."""

from typing import Any

from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from rllib_rec.evaluation.protocol import measure


def validate_policy(algorithm: Any, eval_runners: Any) -> tuple[dict[str, float], int, int]:
    """Validation figures for all users, and HR@10 and DCG@10 for the tracked one."""
    settings, dataset = algorithm.config.settings, algorithm.config.dataset
    figures = measure(
        algorithm.served_agent(), dataset.validation, dataset, settings, settings.evaluation.episode_users
    )
    results = {name: figure.mean for name, figure in figures.items()}
    for name in ("hr_at_10", "dcg_at_10"):
        results[f"user_{name}"] = float(
            figures[name].totals[dataset.tracked_case] / figures[name].counts[dataset.tracked_case]
        )

    # RLlib drops the dict that is returned, and reports only what is aggregated into its own logger.
    logger = MetricsLogger()
    logger.log_dict(results, window=1)
    algorithm.metrics.aggregate([logger.reduce()], key=(EVALUATION_RESULTS, ENV_RUNNER_RESULTS))
    return results, 0, 0
