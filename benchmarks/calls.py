"""The speed of each command and call on MovieLens 1M, and of every user's top 10 beside implicit."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares

import rllib_rec
from benchmarks.common import against, command, fresh, in_turns, timed, timed_process
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import PROGRESS, Trial


def briefly_trained(preset, given, folder):
    if not (folder / preset).exists():
        fresh(folder / preset, "train", preset, "--data", given.movielens, settings={"train.iterations": 1})
    return folder / preset


def top_10(given, folder):
    """The peer is handed its users' vectors, where ours are worked out from their histories."""
    model, random = rllib_rec.load(briefly_trained("ml1m", given, folder)), np.random.default_rng(0)
    rated, peer = (
        model.histories.rows.matrix(len(model.items)),
        AlternatingLeastSquares(model.config.model.dim, num_threads=1),
    )
    peer.user_factors, peer.item_factors = (
        random.standard_normal((rows, peer.factors), np.float32) for rows in rated.shape
    )
    sides = lambda: timed(list, model.recommend_all()), lambda: timed(peer.recommend, np.arange(rated.shape[0]), rated)
    in_turns(1, *sides)  # Each side's first call fills caches.
    yield against("Top 10 for every user", "implicit's `recommend`", *in_turns(given.turns, *sides))


def calls(given, folder):
    run = briefly_trained("boredom", given, folder)
    model, large = rllib_rec.load(run), thousand_trials(Run(run), folder / "thousand")
    assert model.agent.plans
    users = model.users.to_pylist()[:100]
    jobs = {
        "A planned list of 10, for one user": lambda: np.median([timed(model.recommend, user) for user in users]),
        "Planned lists for every user": lambda: timed(list, model.recommend_all()),
        "`--help`": lambda: timed_process(command("--help")),
        "`inspect`": lambda: timed_process(command("inspect", given.movielens)),
        "`recommend --user`": lambda: timed_process(command("recommend", run, "--user", 1)),
        "`trials`": lambda: timed_process(command("trials", run)),
        "`trials`, 1,000 trials of 100 iterations": lambda: timed_process(command("trials", large)),
    }
    for work, seconds in zip(jobs, np.median(in_turns(given.turns, *jobs.values()), axis=1), strict=True):
        yield {"Work": work, "Ours": f"{seconds:.2f} s" if seconds > 0.05 else f"{1000 * seconds:.1f} ms"}


def thousand_trials(run, folder):
    large = Run.create(type(run.folder).at(folder), run.config, run.log())
    row = run.trials()[0].history[0]
    for number in range(1000):
        trial = Trial.create(large.folder / "trials", f"t{number:04d}", number, row["values"])
        trial.folder.write_json(PROGRESS, [row | {"iteration": iteration} for iteration in range(1, 101)])
    return folder
