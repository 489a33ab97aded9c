"""The bundled weights."""

import pytest
import torch

import gaitzoo
from gaitzoo.demo import WALKERS
from gaitzoo.zoo.table import BUNDLED
from tests.helpers import ROOT, assert_near, clips


@pytest.fixture(params=BUNDLED)
def name(request):
    return request.param


def test_every_way_to_name_them_loads_the_same_weights_with_no_request(name, hub, monkeypatch):
    monkeypatch.setenv("GAITZOO_HUB_ORG", "lab")
    model = gaitzoo.create_model(name, pretrained=True)
    assert (model.provenance.trained_on, model.provenance.terms) == ("synth", ())
    assert model.config == gaitzoo.create_model(name).config
    assert not model.training
    for options in ({}, {"pretrained": True}, {"num_classes": 7}):
        assert torch.equal(
            gaitzoo.create_model(f"{name}.synth", **options)(clips()), model(clips())
        )
    assert gaitzoo.create_model(f"{name}.synth", pretrained=False).provenance.trained_on is None
    assert gaitzoo.list_models(name, pretrained=True) == [f"{name}.synth"]
    assert not hub.requests


def test_they_are_small_and_their_card_has_their_scores(name):
    folder = BUNDLED[name]
    assert (folder / "model.safetensors").stat().st_size <= 15_000_000
    scores = gaitzoo.create_model(f"{name}.synth").provenance.scores
    assert scores
    for page in (folder / "README.md", ROOT / "docs/scores.md"):
        text = page.read_text("utf-8")
        assert all(f"{score:.1f}" in text for task, score in scores.items() if "CASIA" in task)


@pytest.mark.parametrize("change", [lambda x: x.flip(2), lambda x: x[::2]], ids=["flip", "12 fps"])
def test_they_know_a_walk_that_is_mirrored_or_filmed_at_another_rate(name, change):
    model = gaitzoo.create_model(f"{name}.synth")
    walks = [gaitzoo.read_clip(path) for path in sorted(WALKERS.glob("enrolled/*/walk-1.gif"))]
    embeddings = gaitzoo.embed(model, walks)
    assert_near(embeddings[0], model(walks[0][None])[0], 1e-4)
    distances = gaitzoo.distance(gaitzoo.embed(model, map(change, walks)), embeddings)
    assert distances.argmin(1).tolist() == list(range(5))
