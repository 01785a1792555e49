from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from rllib_rec.config.loading import load_config
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import TEST, Partition
from rllib_rec.errors import UserError
from rllib_rec.evaluation import bench, tuning
from rllib_rec.evaluation.baselines import baseline, ials
from rllib_rec.evaluation.bench import Bench, baseline_table
from rllib_rec.evaluation.tuning import climb
from tests.support import TINY


def tiny_log(changes=None):
    config = load_config(TINY, changes)
    return load_log(config.data), config


def test_tuning_climbs_to_the_top_without_trying_everything():
    tried = []

    def score(settings):
        tried.append(settings)
        return -((settings["a"] - 2) ** 2) - (settings["b"] - 17) ** 2

    assert climb({"a": list(range(20)), "b": list(range(20))}, [{"a": 19, "b": 0}, {"a": 10, "b": 10}], score) == {
        "a": 2,
        "b": 17,
    }
    assert len(tried) == len({str(settings) for settings in tried})
    assert len(tried) < 30


def test_a_baseline_from_outside_is_tuned_like_any_other():
    table = baseline_table(*tiny_log(), only=["popularity", "tests.evaluation.support:Rare"])
    assert table["note"].tolist() == ["", "sign=-1"]
    assert table["full_ndcg_at_10"].nunique() == 1
    with pytest.raises(UserError, match="is no baseline"):
        baseline("tests.evaluation.support:Fixed")


@pytest.mark.parametrize(("scores", "users", "positives"), [(160 * 30, 5, 10), (160, 30, 10), (160, 5, 60)])
def test_tuning_ranks_for_just_enough_users(scores, users, positives, monkeypatch):
    for name, value in {"SCORES": scores, "USERS": users, "POSITIVES": positives}.items():
        monkeypatch.setattr(tuning, f"TUNING_{name}", value)
    spy = Mock(wraps=tuning.ranking_metrics)
    monkeypatch.setattr(tuning, "ranking_metrics", spy)
    Bench(*tiny_log()).settings("tests.evaluation.support:Rare")
    counts = spy.call_args.args[1].positives.lengths
    assert counts[:-1].sum() < positives <= counts.sum() if positives == 60 else len(counts) == 30


def test_a_slow_setting_moves_only_once_the_others_are_settled(monkeypatch):
    spy = Mock(wraps=ials._fitted)
    monkeypatch.setattr(ials, "_fitted", spy)
    Bench(*tiny_log({"split.seed": 3})).settings("ials")
    fits = [call.args[1:] for call in spy.call_args_list]
    assert len({fit[:-1] for fit in fits if fit[-1] == 1}) > 5
    assert len({fit[:-1] for fit in fits if fit[-1] > 1}) == 1


def test_the_blend_is_no_worse_on_validation_than_its_parts():
    log, config = tiny_log({"split.by": "time"})
    blend, *parts = baseline_table(log, config, "validation", ["blend", *baseline("blend").parts])["full_ndcg_at_10"]
    assert blend >= 0.99 * np.nanmax(parts)


def test_a_baseline_appears_only_where_it_applies():
    log, config = tiny_log()
    plain = Bench(replace(log, time=None), config)
    assert set(Bench(*tiny_log({"data.repeats": True})).applicable()) - set(plain.applicable()) == {
        "trending",
        "own_counts",
    }
    assert plain.result("trending") == ({}, "skipped: it needs times")


def test_on_a_time_split_baselines_learn_from_validation_rows_before_the_test():
    # Old users like 12 old items. Then everyone likes one more, first in the validation part and then in the test.
    rows = [(user, (user + step) % 12) for user in range(40) for step in range(4)]
    rows[0] = (0, "hit")  # One training like puts it in the catalog.
    frame = pd.DataFrame([*rows, *((user, "hit") for user in range(100, 140))], columns=["user", "item"]).astype(str)
    config = load_config({"data.source": "DataFrame", "env.min_likes": 2})
    log = load_log(config.data, frame.assign(timestamp=range(200)))
    for part, expected in [("validation", 0), ("test", 1)]:
        assert baseline_table(log, config, part, ["popularity"])["full_ndcg_at_10"].item() == expected


def test_on_noise_no_baseline_leads_through_ties():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"user": np.arange(1000).repeat(12), "item": random.integers(1500, size=12_000)})
    config = load_config({"data.source": "DataFrame", "env.min_likes": 2})
    table = baseline_table(load_log(config.data, frame), config, only=["random", "popularity", "transitions"])
    assert table["hr_at_10"].tolist() == pytest.approx([0.1] * 3, abs=0.02)


def test_results_are_reused_for_the_same_rows_and_protocol_only(monkeypatch, tmp_path):
    monkeypatch.setenv("RLLIB_REC_CACHE", str(tmp_path))
    done = []
    for step in ("tuned", "ranking_metrics"):
        real = getattr(bench, step)
        monkeypatch.setattr(bench, step, lambda *given, step=step, real=real: done.append(step) or real(*given))

    def work(log, config):
        done.clear()
        return Bench(log, config).result("trending").metrics["hr_at_10"].mean, done.copy()

    log, config = tiny_log()
    value, steps = work(log, config)
    assert steps == ["tuned", "ranking_metrics"]
    assert work(*tiny_log({"seed": 3})) == (value, [])
    assert work(*tiny_log({"split.seed": 1}))[1] == steps
    assert work(*tiny_log({"env.fatigue": True}))[1] == ["ranking_metrics"]
    is_test = Partition(log, config, "train").parts == TEST
    assert work(replace(log, rating=np.where(is_test, 6 - log.rating, log.rating)), config)[1] == ["ranking_metrics"]
