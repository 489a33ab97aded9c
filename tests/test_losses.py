import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaitzoo
from gaitzoo.layers import PartHead
from gaitzoo.losses import (
    CenterAugmentedTripletLoss,
    ContrastiveLoss,
    PartCrossEntropy,
    TripletLoss,
)
from tests.helpers import GOLDEN

GOLD = {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "losses.npz").items()}


def ours(key):
    """The golden arrays are [B, D, P]."""
    return GOLD[key].mT.clone().requires_grad_()


def assert_golden(actual, key):
    torch.testing.assert_close(actual, GOLD[key].to(actual.dtype), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("case", "inputs"), [("triplet", "embeddings"), ("triplet_tight", "embeddings_tight")]
)
def test_triplet(case, inputs):
    embeddings = ours(inputs)
    loss = TripletLoss()(embeddings, GOLD["labels"])
    loss.backward()
    assert_golden(loss, f"{case}/loss")
    assert_golden(embeddings.grad.mT, f"{case}/grad_embeddings")


@pytest.mark.parametrize("case", ["ctl", "ctl_before_start"])
def test_center_augmented_triplet(case):
    embeddings, centres = ours("embeddings"), GOLD["classifier"].clone().requires_grad_()
    loss = CenterAugmentedTripletLoss()(
        embeddings, GOLD["labels"], centres if case == "ctl" else None
    )
    loss.backward()
    assert_golden(loss, f"{case}/loss")
    assert_golden(embeddings.grad.mT, f"{case}/grad_embeddings")
    if case == "ctl":
        assert_golden(centres.grad, "ctl/grad_classifier")


@pytest.mark.parametrize(
    ("case", "scale", "smoothing"),
    [("ce_scale16_smooth", 16, 0.1), ("ce_scale1_smooth", 1, 0.1), ("ce_scale1_plain", 1, 0)],
)
def test_cross_entropy(case, scale, smoothing):
    logits = ours("logits")
    loss = PartCrossEntropy(scale=scale, smoothing=smoothing)(logits, GOLD["labels"])
    loss.backward()
    assert_golden(loss, f"{case}/loss")
    assert_golden(logits.grad.mT, f"{case}/grad_logits")


def test_bnneck_in_training():
    head = PartHead(1, parts=4, dim=8, num_classes=7)
    head.neck.reset_parameters()
    head.classifier.weight.data = GOLD["classifier"]
    assert_golden(head.classify(ours("embeddings")).mT, "bnneck_train/logits")


@given(st.lists(st.integers(0, 2), min_size=1, max_size=7))
def test_contrast_is_the_surprise_at_each_clips_own_person(labels):
    embeddings = torch.randn(len(labels), 2, 3, requires_grad=True)
    weights = (-2 * gaitzoo.distance(*[embeddings.double()] * 2)).exp().fill_diagonal_(0)
    expected = 0
    for i, label in enumerate(labels):
        own = [j for j in range(len(labels)) if j != i and labels[j] == label]
        expected -= sum(np.log(float(weights[i, j] / weights[i].sum())) / len(own) for j in own)
    loss = ContrastiveLoss(sharpness=2)(embeddings, torch.tensor(labels))
    loss.backward()
    assert loss.item() == pytest.approx(expected / len(labels), abs=1e-4)
    assert embeddings.grad.isfinite().all()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=7))
def test_triplet_on_any_labels_matches_listed_triplets(labels):
    embeddings = torch.randn(len(labels), 1, 3, requires_grad=True)
    points = embeddings.detach()[:, 0]
    terms = [
        float(torch.dist(points[a], points[p]) - torch.dist(points[a], points[n]) + 0.2)
        for a, p, n in itertools.product(range(len(labels)), repeat=3)
        if labels[a] == labels[p] != labels[n]
    ]
    loss = TripletLoss()(embeddings, torch.tensor(labels))
    loss.backward()
    assert loss.item() == pytest.approx(
        np.mean([term for term in terms if term > 0] or [0]), abs=1e-5
    )
    assert embeddings.grad.isfinite().all()


def test_losses_stay_in_float32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert_golden(TripletLoss()(ours("embeddings"), GOLD["labels"]), "triplet/loss")


def test_distance_matches_golden():
    gold = np.load(GOLDEN / "distance.npz")
    distances = gaitzoo.distance(torch.from_numpy(gold["x"]).mT, torch.from_numpy(gold["y"]).mT)
    np.testing.assert_allclose(distances, gold["euc"], atol=1e-5)


def test_distance_is_exact_for_near_pairs_across_blocks():
    gallery = 100 + torch.randn(1100, 2, 64)
    probes = torch.cat([gallery[1050:], gallery[:50] + 1e-3])
    expected = (probes.double()[:, None] - gallery).norm(dim=-1).mean(-1)
    torch.testing.assert_close(
        gaitzoo.distance(probes, gallery).double(), expected, rtol=1e-3, atol=0
    )


def test_distance_names_mismatched_shapes():
    with pytest.raises(ValueError, match=r"\[2, 16, 8\] and \[3, 15, 8\]"):
        gaitzoo.distance(torch.zeros(2, 16, 8), torch.zeros(3, 15, 8))
    assert gaitzoo.distance(torch.zeros(0, 2, 3), torch.zeros(4, 2, 3)).shape == (0, 4)
