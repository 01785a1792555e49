import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rllib_rec.algorithms import ranking_training, ranking_update
from rllib_rec.algorithms.ranking_loss import CrossEntropy, sampling_chances
from rllib_rec.algorithms.ranking_training import RankerTraining, checkpoint_metric
from rllib_rec.config.loading import load_config, with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.events import Events
from rllib_rec.data.popularity import LIKES
from rllib_rec.evaluation.holdout import Holdout
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.models.encoders import ENCODERS
from rllib_rec.models.ranker import Ranker
from tests.rankers import clubs, log_of, scores, trained, training

ALL_ENCODERS = [*(name for name in ENCODERS if name != "drr"), "tests.rankers:MeanOfLikes"]


@pytest.mark.parametrize("encoder", ALL_ENCODERS)
def test_an_encoder_learns_resumes_reloads_and_serves_an_unknown_user(encoder):
    settings = {"model.encoder": encoder, "split.by": "last", "model.neighbours": 0, "model.features": False}
    unbroken, resumed = training(clubs(), settings), training(clubs(), settings)
    ranker, dataset, config = unbroken.ranker, unbroken.dataset, unbroken.config
    before = ranking_metrics(ranker, dataset.validation, dataset, config)["full_hr_at_10"].mean
    unbroken.iterate()
    resumed.restore(unbroken.state())
    torch.manual_seed(5)
    assert unbroken.iterate() == resumed.iterate()
    np.testing.assert_equal(unbroken.state(), resumed.state())
    unbroken.iterate()
    assert before < 0.5 < 0.8 < ranking_metrics(ranker, dataset.validation, dataset, config)["full_hr_at_10"].mean

    loaded = Ranker(config, json.loads(json.dumps(ranker.shape)))
    loaded.load_state_dict(ranker.state_dict())
    answers = [[(0, True), (20, False)]]
    np.testing.assert_array_equal(*(scores(each, Events.empty(1), answers) for each in (ranker, loaded)))


def test_training_leaves_the_global_generator_alone():
    torch.manual_seed(1)
    trained(clubs(), {"ranking.updates": 2})
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(1))


def test_the_best_weights_are_kept_and_patience_ends_training(monkeypatch):
    run, figures, seen = training(clubs(), {"ranking.updates": 2, "ranking.patience": 2}), [1, 3, 2, 3], []

    def validate(ranker, *_):
        seen.append(ranker.item_vectors.own.clone())
        return {"hr_at_10": Metric(np.array([figures[len(seen) - 1]]), np.ones(1))}

    monkeypatch.setattr(ranking_training, "ranking_metrics", validate)
    for _ in range(6):
        run.iterate()
    assert run.finished and len(seen) == 4
    assert [torch.equal(each, run.ranker.item_vectors.own) for each in seen] == [False, True, False, False]


def test_a_trained_ranker_warms_up_and_is_kept_unless_fine_tuning_validates_better():
    first = trained(clubs())
    expected = deepcopy(first.ranker.state_dict())
    config = with_values(first.config, {"ranking.lr": 30, "ranking.weight_decay": 0, "ranking.updates": 5})
    second = RankerTraining(first.ranker, first.dataset, config)
    second.train(1)
    # Adam's first step moves a weight by the learning rate, which is 30 / WARMUP_UPDATES.
    assert (second.online.item_vectors.own - expected["item_vectors.own"]).abs().max().item() == pytest.approx(1, 1e-3)
    RankerTraining(first.ranker, first.dataset, config).iterate()
    torch.testing.assert_close(first.ranker.state_dict(), expected)


@pytest.mark.parametrize(("learning_rate", "expected_kept"), [(0.02, True), (1, False)])
def test_catching_up_is_kept_only_if_it_gains_on_rows_that_it_left_out(monkeypatch, learning_rate, expected_kept):
    # A harmful update needs a good ranker to show, and a useful one needs a poor ranker.
    settings = {"split.by": "time", "model.neighbours": 0, "model.features": False}
    first = trained(clubs(), settings | {"ranking.updates": 1 if expected_kept else 30})
    config = with_values(
        first.config, {"ranking.lr": learning_rate, "ranking.update_share": 40 / first.ranker.updates.item()}
    )
    dataset, item_ids, training_times = prepare(clubs(), config, "test"), first.dataset.catalogue["item"], []

    def record_training(ranker, training_dataset, config):
        training_times.extend(training_dataset.train.time)
        return RankerTraining(ranker, training_dataset, config)

    monkeypatch.setattr(ranking_update, "RankerTraining", record_training)
    ranker = ranking_update.updated(first.ranker, item_ids, dataset, config)
    assert torch.equal(ranker.like_head.vector.weight, first.ranker.like_head.vector.weight) != expected_kept
    # A third of the latest 20% of the rows.
    assert np.mean(dataset.train.time > max(training_times)) == pytest.approx(0.2 / 3, abs=0.003)
    assert ranker.item_vectors.counts[:, LIKES].sum() == len(dataset.train.item)


@pytest.mark.parametrize(("position", "fixed_reliance", "expected"), [(1, None, 1), (-1, None, 0.5), (1, 0.5, 0.5)])
def test_on_impressions_catching_up_selects_reliance_by_auc(monkeypatch, position, fixed_reliance, expected):
    first = trained(clubs(), {"split.by": "time", "model.reliance": 0.5, "ranking.updates": 1})
    config = with_values(first.config, {"model.reliance": fixed_reliance})
    dataset = prepare(clubs(), config, "test")
    items = dataset.train.item
    dataset = replace(
        dataset, train=replace(dataset.train, liked=items % 2 == 0, position=np.full_like(items, position))
    )
    monkeypatch.setattr(
        Holdout, "compute_auc", lambda _, ranker, __: Metric(np.array([ranker.reliance.item()]), np.ones(1))
    )
    assert ranking_update.updated(first.ranker, first.dataset.catalogue["item"], dataset, config).reliance == expected


def test_a_restored_training_takes_its_own_learning_rate():
    first, slow = training(clubs(), {"ranking.updates": 2}), training(clubs(), {"ranking.lr": 1e-12})
    first.iterate()
    slow.restore(first.state())
    slow.train(2)
    torch.testing.assert_close(slow.online.state_dict(), first.online.state_dict())


@pytest.mark.parametrize(
    ("by", "objective", "metric"),
    [
        ("random", "hr_at_10", "hr_at_10"),
        ("last", "hr_at_10", "full_ndcg_at_10"),
        ("last", "full_hr_at_10", "full_hr_at_10"),
        ("users", "episode_return", "full_ndcg_at_10"),
    ],
)
def test_checkpoint_metric(by, objective, metric):
    assert checkpoint_metric(load_config(None, {"split.by": by, "sweep.objective": objective})) == metric


@pytest.mark.parametrize("focus", [0, 0.5])
def test_the_written_out_gradient_is_that_of_autograd(focus):
    generator = torch.Generator().manual_seed(0)
    query, keys, added = (torch.randn(size, generator=generator, requires_grad=True) for size in ((2, 3), (3, 5), (2,)))
    matches = torch.randn(1, 5, generator=generator, requires_grad=True)
    offsets, weights = torch.rand(5, generator=generator), torch.tensor([0.2, 0.3, 0.5])
    cells, masked, positives = torch.tensor([1, 7]), torch.tensor([0, 8]), torch.tensor([1, 2, 9])
    ours = CrossEntropy.apply(query, keys, matches, added, cells, offsets, masked, positives, weights, focus)

    logits = (1 + focus) * (query @ keys + F.pad(matches, (0, 0, 0, 1))).flatten().index_add(
        0, cells, added
    ) + offsets.repeat(2)
    log_chances = (F.log_softmax(logits.index_fill(0, masked, -torch.inf).view(2, 5), 1) - offsets).take(positives)
    # The pseudospherical score, which tends to the log-likelihood as the focus tends to 0.
    power = focus / (1 + focus)
    expected = -(weights @ (power * log_chances).exp()).log() / focus if focus else -weights @ log_chances
    torch.testing.assert_close(*(torch.autograd.grad(loss, [query, keys, matches, added]) for loss in (ours, expected)))


def test_sampling_chances_fill_the_sample_and_favour_popular_items():
    chances = sampling_chances(1e5 / np.arange(1, 5001), 500)
    assert chances.sum() == pytest.approx(500, rel=0.01)
    assert chances[0] == 1 and chances[-1] > 0 and (np.diff(chances) <= 0).all()


@pytest.mark.parametrize("by", ["time", "last", "random", "users"])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_tiny_log_with_few_distinct_times_trains_to_finite_scores(by, repeats):
    random = np.random.default_rng(0)
    log = log_of(
        [(random.integers(150), random.integers(12), random.integers(24)) for _ in range(1500)], 24, size=range(24)
    )
    log = replace(log, rating=random.integers(2, 6, 1500).astype(np.float32))
    settings = {"split.by": by, "data.repeats": repeats, "model.dim": 2, "ranking.sample": 16, "ranking.updates": 10}
    run = trained(log, settings | {"ranking.histories": 1, "ranking.episodes": 1})
    assert run.ranker.matches and np.isfinite(run.iterate()["ranking_loss"])
    for history in (run.dataset.train, replace(run.dataset.train, time=None), Events.empty(2)):
        assert np.isfinite(scores(run.ranker, history, [[(1, True), (2, False)]] * len(history))).all()
