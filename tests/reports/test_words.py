import re

import numpy as np
import pytest

import rllib_rec
from rllib_rec.evaluation.intervals import Result, comparison
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.reports import advice
from rllib_rec.reports.labels import readable
from rllib_rec.reports.verdict import Lead, verdict
from tests.support import recorded_run

OURS = ("policy", "supervised", "fixed_weights", "against")


def table(users=2000, seed=0, **rates):
    """Each model hits at its rate of HR@10, or at a rate for each metric."""
    random, ours, baselines = np.random.default_rng(seed), {}, {}
    for model, rate in rates.items():
        metrics = {
            name: Metric((random.random(users) < value).astype(float), np.ones(users))
            for name, value in (rate if isinstance(rate, dict) else {"hr_at_10": rate}).items()
        }
        (ours if model in OURS else baselines)[model] = Result(metrics, "")
    return comparison(ours, baselines)


@pytest.mark.parametrize(
    ("users", "policy", "rival", "words"),
    [
        (2000, 0.7, 0.5, "The policy beats the best baseline, ease,"),
        (2000, 0.5, 0.7, "The policy loses to the best baseline, ease,"),
        (5, 0.3, 0.7, "The test cannot tell"),
        (2000, 0.5, 0.5, "The test cannot tell"),
        (2000, 0.999, 0.999, "The policy is level with"),
    ],
)
def test_the_headline_follows_the_interval(users, policy, rival, words):
    assert verdict(table(users, policy=policy, ease=rival), "hr_at_10").startswith(words)


@pytest.mark.parametrize(("fixed", "first", "second"), [(0.6, "fixed", "ease"), (0.4, "ease", "fixed")])
def test_the_headline_names_the_strongest_rival(fixed, first, second):
    lines = verdict(table(policy=0.7, fixed_weights=fixed, ease=0.5), "hr_at_10").splitlines()
    assert (first in lines[0], second in lines[1], len(lines)) == (True, True, 2)


def test_some_baselines_are_not_the_best_baseline():
    few = table(policy=0.7, popularity=0.5)
    few.attrs["all_baselines"] = False
    assert verdict(few, "hr_at_10").startswith("The policy beats popularity on test HR@10")


@pytest.mark.parametrize("rivals", [list("abcdefgh"), ["random", *"abcdefg"]])
def test_noise_rarely_has_a_winner(rivals):
    tables = [table(200, seed, policy=0.1, **dict.fromkeys(rivals, 0.1)) for seed in range(40)]
    verdicts = [verdict(each, "hr_at_10") for each in tables]
    assert sum("beats" in text or "loses" in text for text in verdicts) <= 1
    assert sum(text.startswith("No winner") for text in verdicts) >= 39 * ("random" in rivals)
    assert sum(each["hr_at_10_diff"][0] < 0 for each in tables) >= 30, "selection biases the difference down"


def test_every_verdict_agrees_with_its_printed_interval_and_with_the_table():
    rng, sentence_count = np.random.default_rng(0), 0
    models = [*OURS, "random", "popularity", "ease", "ials", "blend"]
    for table_seed in range(60):
        user_count, rate = rng.choice([3, 30, 300, 3000]), rng.choice([0.01, 0.5])
        rates = rng.normal(rate, 2 * np.sqrt(rate / user_count), len(models))
        figures = table(user_count, table_seed, **dict(zip(models, rates, strict=True)))
        text = verdict(figures, "hr_at_10")
        for sentence, low, high in re.findall(r"(.*)95% interval (\S+) to (\S+)\)", text):
            assert (float(low) > 0) == ("beats" in sentence or "improved" in sentence), text
            assert (float(high) < 0) == ("loses" in sentence or "worse" in sentence), text
            sentence_count += 1
        policy = figures.iloc[0]
        assert (policy["hr_at_10_diff_low"] > 0) == ("beats the best baseline" in text)
        assert (policy["hr_at_10_diff_high"] < 0) == ("loses to the best baseline" in text)
    assert sentence_count >= 50


def test_a_bound_near_zero_is_not_printed_as_zero():
    assert "+0.00003 to +0.20000" in str(Lead(0.5, 0.1, 0.00003, 0.2))


def test_the_margin_of_an_asymmetric_interval_reaches_its_farther_bound():
    assert readable(table(100, policy=0))[0]["HR@10"][0] == "0.000 ±0.037"


def test_losses_what_rl_added_and_simulation_are_said():
    ours = {"hr_at_10": 0.7, "full_ndcg_at_10": 0.3, "recall_at_50": 0.2, "episode_return": 0.8}
    figures = table(
        policy=ours,
        supervised=ours | {"episode_return": 0.6},
        against={"full_ndcg_at_10": 0.1},
        ease=ours | {"recall_at_50": 0.4, "episode_return": 0.5},
    )
    starts = [
        "The policy beats the best baseline, ease, on test simulated return",
        "RL improved on the ranker alone",
        "The policy beats the lists given on test full NDCG@10",
        "The policy loses to ease on recall@50",
        "Returns are simulated, under boredom and mine:Streaks",
    ]
    lines = verdict(figures, "episode_return", ["boredom", "mine:Streaks"]).splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    assert "cannot tell whether RL added" in verdict(figures, "hr_at_10")
    main, further = readable(figures, ["learned"])
    assert ("estimated return" in main, list(further)) == (True, ["model", "recall@50"])


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ([0.7637, 0.7577, 0.7583, 0.7623, 0.761, 0.757], "No setting is clearly best: 3 tie"),
        ([0.7637, 0.7577, 0.7583, 0.7623, 0.5, 0.5], "Use sigma=0, or any setting marked as tied: 1 other"),
        ([0.5, 0.501, 0.7, 0.7, 0.6, 0.6], "Use sigma=0.2: it beats every other"),
        ([0.5, 0.7, 0.6], "sigma=0.2 scored highest, but the sweep cannot tell"),
    ],
)
def test_the_choice_of_setting(tmp_path, scores, words):
    changes = {"search.noise.sigma": [0, 0.2, 0.4], "sweep.seeds": len(scores) // 3, "train.iterations": 1}
    run = recorded_run(tmp_path, changes, [[score] for score in scores])
    assert advice.choice(rllib_rec.trials(run.folder))[0].startswith(words)


@pytest.mark.parametrize(
    ("sigmas", "seed_scores", "expected"),
    [
        ([0, 0.2], [0, 0], "No winner: every trial has a validation hr_at_10 of 0."),
        ([0.2], [0], "No winner: every trial has a validation hr_at_10 of 0."),
        ([0, 0.2], [0.5], "No winner: every setting has a validation hr_at_10 of 0.5,"),
        ([0, 0.2], [0.4, 0.6], "No winner: every setting has a validation hr_at_10 of 0.5,"),
    ],
)
def test_zero_or_identical_scores_have_no_winner(tmp_path, sigmas, seed_scores, expected):
    changes = {"search.noise.sigma": sigmas, "sweep.seeds": len(seed_scores), "train.iterations": 1}
    run = recorded_run(tmp_path, changes, [[score] for score in seed_scores * len(sigmas)])
    trials = rllib_rec.trials(run.folder)
    assert advice.choice(trials)[0].startswith(expected)
    assert "winner" not in advice.standings(trials).tolist()
    if not any(seed_scores):
        assert "every trial scored 0" in advice.findings(rllib_rec.trials(run.folder, effects=True), "HR@10")[0]
