from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from implicit.cpu.als import AlternatingLeastSquares

from rllib_rec import blocks
from rllib_rec.data.categories import categories, unit_rows
from rllib_rec.evaluation.baselines import BASELINES, baseline, ease, transitions
from rllib_rec.evaluation.baselines.blend import Blend
from rllib_rec.evaluation.baselines.diverse import Diverse
from rllib_rec.evaluation.baselines.ials import Ials
from rllib_rec.evaluation.baselines.linucb import LinUcb
from rllib_rec.evaluation.baselines.own_counts import OwnCounts
from rllib_rec.evaluation.baselines.transitions import Transitions
from rllib_rec.evaluation.baselines.trending import Trending
from rllib_rec.evaluation.protocol import measure
from tests.evaluation.support import Fixed, answers
from tests.support import histories, tiny


def scores(policy, history, shown=(), liked=()):
    return policy.scores(history, answers(len(history), shown, liked))[0].numpy()


def timed(rows, *times):
    return replace(rows, time=np.array(times, float))


def dataset_of(rows, items):
    return replace(tiny()[1], train=rows, like_rate=np.zeros(items, np.float32))


def untuned(name, dataset):
    kind = baseline(name)
    settings = kind.starts(kind.grid(dataset))[0]
    return kind(dataset, **settings, **{part: untuned(part, dataset) for part in kind.parts})


def compute_hit_rate_bounds(policy, dataset):
    """HR@10 by its definition, with every tie lost and with every tie won."""
    cases, hits = dataset.validation, []
    all_scores = policy.scores(cases.history, answers(len(cases.users))._replace(user=cases.users)).numpy()
    for user, positive, negatives in zip(cases.positives.owner, cases.positives.item, cases.negatives, strict=True):
        if positive >= dataset.items:
            hits.append((False, False))
            continue
        differences = all_scores[user, negatives[negatives >= 0]] - all_scores[user, positive]
        hits.append((np.sum(differences >= 0) < 10, np.sum(differences > 0) < 10))
    return np.mean(hits, axis=0)


@pytest.mark.parametrize("name", [*BASELINES, "tests.evaluation.support:Rare"])
def test_every_baseline_keeps_the_contract(name):
    config, dataset = tiny({"split.by": "time"})
    policy = untuned(name, dataset)
    history = dataset.train.take(np.argsort(dataset.train.lengths)[[0, 100, -1]])
    assert history.lengths[0] == 0
    scorer, feedback = policy.scorer(history), answers(3)
    first = scorer(feedback).clone()
    assert (first.shape, first.dtype, bool(first.isfinite().all())) == ((3, dataset.items), torch.float32, True)
    scorer(feedback).zero_()
    torch.testing.assert_close(scorer(feedback), first)
    alone = policy.scores(history.take(np.array([2])), answers()._replace(user=np.array([2])))
    torch.testing.assert_close(alone, first[2:], atol=1e-4, rtol=1e-3)

    # In an episode the answers come one at a time, newest first and padded.
    shown, liked = [9, 2, 30], [True, False, True]
    for unseen in (3, 2, 2, 1, 0):
        stepwise = scorer(answers(3, [*shown[unseen:], *[dataset.items] * unseen], [*liked[unseen:], *[0] * unseen]))
    torch.testing.assert_close(stepwise, policy.scores(history, answers(3, shown, liked)), atol=1e-4, rtol=1e-3)
    lowest, highest = compute_hit_rate_bounds(policy, dataset)
    assert lowest <= measure(policy, dataset.validation, dataset, config, 20)["hr_at_10"].mean <= highest


@pytest.mark.parametrize(("quick", "largest", "items"), [(999, 999, 160), (0, 999, 160), (0, 60, 60)])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(quick, largest, items, monkeypatch):
    monkeypatch.setattr(ease, "QUICK_SIDE", quick)
    monkeypatch.setattr(ease, "LARGEST_SIDE", largest)
    dataset = replace(tiny()[1])
    rows = (dataset.train.likes().matrix(160) + 0.25 * dataset.train.misses().matrix(160)).toarray()
    target, *others = np.argsort(-dataset.like_rate, kind="stable")[:items]
    inputs = rows[:, others]
    weights = np.linalg.solve(inputs.T @ inputs + 20 * np.eye(items - 1), inputs.T @ rows[:, target])
    history = histories([target, *others[:2]], misses=[others[1]])
    found = scores(ease.Ease(dataset, 20, dislikes=0.25, recency=0.5), history, others[2:4], [True, False])
    assert found[target] == pytest.approx(weights[:3] @ [0.25, 0.25 * 0.5, 1], abs=1e-5)


def test_ials_solves_a_user_as_the_paper_does():
    policy = Ials(tiny()[1], 5, 4, 8, dislikes=0.5)
    vectors, confidence = policy.model.item_factors, np.ones(160)
    confidence[[3, 8, 4]] = 5, 5, 3
    user = np.linalg.solve(
        vectors.T * confidence @ vectors + 5 * np.eye(8), vectors.T @ (confidence * (confidence > 1))
    )
    np.testing.assert_allclose(scores(policy, histories([3, 4], misses=[4]), [8], [True]), vectors @ user, atol=1e-4)


def test_ials_starts_nearer_its_optimum_than_from_random_vectors():
    dataset = tiny()[1]
    likes = dataset.train.likes().matrix(160)[dataset.train.likes().lengths > 0]

    def loss(model):
        users, items, liked = model.user_factors, model.item_factors, likes.toarray()
        return np.sum((1 + 4 * liked) * (liked - users @ items.T) ** 2) + 2 * (np.sum(users**2) + np.sum(items**2))

    peer = AlternatingLeastSquares(8, 2, alpha=5, iterations=2, random_state=0)
    peer.fit(likes, show_progress=False)
    quick, converged = (loss(Ials(dataset, 2, 4, 8, iterations=count).model) for count in (2, 32))
    assert converged < quick < 1.05 * converged < loss(peer)


def test_counts_halve_with_each_half_life():
    rows = timed(histories([0, 1, 0], [2, 1], misses=[2]), 0, 10, 20, 30, 40)
    dataset, first = dataset_of(rows, 3), rows.take(np.array([0]))
    assert scores(Trending(dataset, 0.25, dislikes=0.5), first).tolist() == [1 / 16 + 1 / 4, 1 / 8 + 1, 1 / 4]
    assert scores(OwnCounts(dataset, 0.25), first, [1], [True]).tolist() == [1 / 4 + 1, 1 / 2 + 1, 0]


def test_transitions_equal_a_hand_worked_case():
    forward = np.array([[0, 1, 0.5], [0, 0, 1], [0, 1, 0]])
    counts = forward + 0.2 * forward.T
    policy = Transitions(
        dataset_of(histories([0, 1, 2], [2, 1]), 3), recency=0.3, gap_decay=0.5, backward=0.2, damping=1
    )
    expected = ([0.3, 0, 1] / np.sqrt(counts.sum(1) + 1)) @ counts / (counts.sum(0) + 1)
    np.testing.assert_allclose(scores(policy, histories([0]), [2], [True]), expected, rtol=1e-5)


@pytest.mark.parametrize("dense_pairs", [0, 99])
def test_transitions_count_every_pair_within_reach(dense_pairs, monkeypatch):
    monkeypatch.setattr(transitions, "DENSE_PAIRS", dense_pairs)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1)
    dataset = replace(tiny({"split.by": "time"})[1])
    rows, expected = dataset.train, np.zeros((dataset.items, dataset.items))
    strength, fresh = np.where(rows.liked, 1, 0.5), 0.5 ** ((rows.time.max() - rows.time) / np.ptp(rows.time) / 0.3)
    for start, end in pairwise(rows.offsets):
        for first, second in combinations(range(start, end), 2):
            if second - first <= 5:  # 0.6 ** 5 is under a tenth.
                weight = 0.6 ** (second - first - 1) * strength[first] * strength[second] * fresh[second]
                expected[rows.item[first], rows.item[second]] += weight
    counts = Transitions(dataset, 1, gap_decay=0.6, backward=0.2, damping=0, dislikes=0.5, half_life=0.3).counts
    np.testing.assert_allclose(counts @ np.eye(dataset.items), expected + 0.2 * expected.T, rtol=1e-4)


def test_a_blend_equals_a_hand_worked_case():
    dataset = dataset_of(timed(histories([0, 1]), 0, 1), 2)
    policy = Blend(
        dataset, Fixed([4, 2]), Fixed([1, 10]), 2, trending=Fixed([1, 2]), trending_weight=3, boost=1, half_life=1
    )
    # The recent likes are 1/2 and 1, so the trends are (2/3 + 1) / 2 and (4/3 + 1) / 2.
    np.testing.assert_allclose(scores(policy, histories([])), [1 + 0.2 + 1.5, 0.7 + 2 + 3], rtol=1e-6)


def test_the_bandits_equal_gaussian_process_regression():
    _, dataset = tiny()
    kernel, shown, liked = dataset.components @ dataset.components.T, [9, 2, 30], [True, False, True]
    gain = kernel[:, shown] @ np.linalg.inv(kernel[np.ix_(shown, shown)] + 0.1 * np.eye(3))
    mean = dataset.like_rate + gain @ (liked - dataset.like_rate[shown])
    spread = np.sqrt(np.diag(kernel - gain @ kernel[shown]))
    kinds = unit_rows(categories(dataset))
    sameness = kinds @ (np.array([0.4, 0.32, 0.256]) @ kinds[shown])
    for policy, extra in [(LinUcb(dataset, 0.1, 0.5), 0.5 * spread), (Diverse(dataset, 0.1, 2), -2 * sameness)]:
        np.testing.assert_allclose(scores(policy, histories([]), shown, liked), mean + extra, atol=1e-4)


def test_the_bandits_variances_run_on_until_answers_change_nothing():
    _, dataset = tiny()
    policy = LinUcb(dataset, LinUcb.grid(dataset)["variance"][-2])
    np.testing.assert_allclose(scores(policy, histories([]), [9], [True]), dataset.like_rate, atol=1e-5)
