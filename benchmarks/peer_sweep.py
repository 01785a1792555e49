"""The short sweep of benchmarks/training.py as stock Tune runs it, with Stable-Baselines3 trials."""

import io
import tempfile

from ray import tune

from benchmarks.common import arguments
from rllib_rec.config.loading import load_config, with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.rllib.startup import ray_running

SHORT_SWEEP = {
    "search.noise.sigma": [0.1, 0.2, 0.4, 0.6],
    "search.noise.theta": [0.05, 0.15, 0.5, 1],
    "search.ddpg.tau": [0.001, 0.01],
    "sweep.seeds": 1,
    "replay.alpha": 0,
    "train.iterations": 1,
    "train.steps_per_iteration": 51_200,
}


def trial(values, base, dataset):
    from benchmarks.classic_peer import PeerRanker, stable_baselines_ddpg
    from rllib_rec.evaluation.protocol import measure

    config = with_values(base, values)
    model = stable_baselines_ddpg(dataset, config).learn(config.train.steps_per_iteration)
    figures = measure(PeerRanker(model), dataset.validation, dataset, config, config.evaluation.episode_users)
    model.save(io.BytesIO())
    return {name: figure.mean for name, figure in figures.items()}


def main():
    options = arguments(__doc__, data="ml-1m")
    config = load_config("drr_ou", SHORT_SWEEP | {"data.source": options.data})
    dataset = prepare(load_log(config.data), config)
    with ray_running(), tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_parameters(trial, base=config, dataset=dataset),
            param_space={key: tune.grid_search(values) for key, values in config.search.items()},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        assert not results.errors, results.errors[0]


if __name__ == "__main__":
    main()
