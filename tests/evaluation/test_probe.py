from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gaitzoo.data import Omissions
from gaitzoo.data.labels import Labels
from gaitzoo.data.tree import Walk
from gaitzoo.evaluation import folds
from gaitzoo.evaluation.predictions import Outcomes
from gaitzoo.evaluation.probe import Probe
from gaitzoo.inference.cross_validation import Experiment

PEOPLE = np.repeat(np.arange(40), 4)


def crowd(seed, effect=0.0, values=None):
    """Features that tell people apart at a glance, and their classes only by ``effect``."""
    random = np.random.default_rng(seed)
    values = random.permutation(np.arange(40) % 2) if values is None else values
    features = random.normal(size=(40, 24))
    features[:, 0] += effect * values
    return features[PEOPLE] + random.normal(0, 0.1, (160, 24)), values[PEOPLE]


def report(features, values, classes=("a", "b"), permutations=39, **groups):
    walks = [Walk((str(p), str(i)), Path()) for i, p in enumerate(PEOPLE)]
    labels = Labels("y", classes, dict(zip(walks, values, strict=True)), groups, [])
    experiment = Experiment(walks, labels, count=4, repeats=2, seed=0)
    embeddings = torch.from_numpy(features)[:, None]
    return experiment.report(lambda rows: embeddings, features[:, 1:], permutations, Omissions())


def test_the_probe_is_weighted_ridge_regression():
    features, values = crowd(0, effect=8)
    features, values, people = features[3:], values[3:].astype(float), PEOPLE[3:]
    scores = Probe.fit(features, values[:, None], people, 0)(features)[:, 0, 0]
    shares = 1 / np.bincount(people)[people] / 40
    x, y = features - shares @ features, values - shares @ values
    by_hand = [
        x @ np.linalg.solve(x.T * shares @ x + penalty * np.eye(24), x.T * shares @ y)
        for penalty in features.var(0).mean() * np.logspace(-2, 2, 5)
    ]
    assert any(np.allclose(scores, each + shares @ values) for each in by_hand)


def test_labellings_fitted_together_equal_those_fitted_alone():
    features, values = crowd(0, effect=3)
    both = np.c_[values, values[::-1]]
    together = Probe.fit(features, both, PEOPLE, 2)(features)
    for index in range(2):
        alone = Probe.fit(features, both[:, [index]], PEOPLE, 2)(features)
        np.testing.assert_allclose(together[:, index], alone[:, 0], atol=1e-8)


def test_random_labels_score_chance_although_people_are_easy_to_tell(monkeypatch):
    monkeypatch.setattr("gaitzoo.evaluation.predictions._RESAMPLES", 2)
    reports = [report(*crowd(seed)) for seed in range(8)]
    assert 38 < np.mean([each.scores["by walk"]["Balanced accuracy"] for each in reports]) < 60
    assert sum(each.p_value <= 0.05 for each in reports) <= 1


def test_a_real_effect_is_found_in_a_rare_class_and_in_a_number():
    found = report(*crowd(0, effect=6, values=(np.arange(40) < 8) * 1))
    low, high = found.intervals["all"]["Balanced accuracy"]
    assert 70 < low <= found.scores["all"]["Balanced accuracy"] <= high
    assert found.p_value == 1 / 40
    assert found.scores["average silhouette"]["AUC"] < 75
    assert sum(found.confusion["all"]["b"].values()) == 8
    ages = report(*crowd(0, effect=0.5, values=np.linspace(20, 80, 40)), classes=())
    assert ages.scores["all"]["R²"] > 0.9
    assert ages.scores["all"]["MAE"] < 4


def test_a_held_out_persons_label_cannot_move_their_prediction():
    features, values = crowd(0, effect=2)
    flipped = np.where(PEOPLE == 0, 1 - values, values)
    before, after = (
        report(features, v, permutations=0).predictions.scores for v in (values, flipped)
    )
    np.testing.assert_allclose(before[:4], after[:4])
    assert not np.allclose(before[4:], after[4:])


@given(st.lists(st.integers(0, 9), min_size=10, max_size=60), st.integers(0, 99))
def test_folds_hold_each_unit_out_once_and_whole(units, seed):
    units = np.array([*units, 0, 1, 2])
    splits = list(folds.split(units, 3, seed))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(units)))
    assert not any(set(units[train]) & set(units[test]) for train, test in splits)


def test_labels_are_shuffled_by_person_or_by_a_group_that_shares_one():
    values = PEOPLE // 4 % 2 * 1.0
    for groups, size in ((PEOPLE, 4), (PEOPLE // 4, 16), (PEOPLE // 8, 4)):
        shuffled = folds.shuffled_labels(values, PEOPLE, groups, 5, 0)
        assert not np.ptp(shuffled.reshape(-1, size, 5), axis=1).any()
        assert np.ptp(shuffled.reshape(-1, 2 * size, 5), axis=1).any()
        assert (shuffled.sum(0) == values.sum()).all()


def test_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    values, scores = random.integers(3, size=160), random.dirichlet([1, 1, 1], 160)
    found = Outcomes(PEOPLE, values, scores).metrics()
    expected = metrics.balanced_accuracy_score(values, scores.argmax(1))
    assert found["Balanced accuracy"] == pytest.approx(100 * expected)
    assert found["AUC"] == pytest.approx(
        100 * metrics.roc_auc_score(values, scores, multi_class="ovr")
    )
