"""The real huggingface_hub client, against the loopback Hub."""

import os

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.errors import WeightsError
from gaitzoo.zoo import WEIGHTS
from tests.helpers import GOLDEN, ROOT, assert_near, clips, peer_checkpoint, python, tiny


def same(first, second):
    return torch.equal(first(clips()), second(clips()))


def test_push_pull_and_revisions(hub):
    old, new, side = tiny(), tiny(), tiny()
    commit = gaitzoo.push_to_hub(old, "org/model")
    assert hub.repositories["org/model"].private
    assert hub.repositories["org/model"].files().keys() == {
        "README.md",
        "config.json",
        "model.safetensors",
    }
    assert same(gaitzoo.create_model("hf-hub:org/model"), old)
    gaitzoo.push_to_hub(new, "org/model")
    gaitzoo.push_to_hub(side, "org/model", revision="side")
    for revision, expected in [("", new), (f"@{commit}", old), ("@side", side)]:
        assert same(gaitzoo.create_model(f"hf-hub:org/model{revision}", num_classes=2), expected)

    hub.requests.clear()
    gaitzoo.create_model("hf-hub:org/model")
    assert not [
        request for request in hub.requests if request.startswith("GET") and "resolve" in request
    ]


def test_a_push_keeps_a_card_that_was_edited_on_the_hub(hub):
    gaitzoo.push_to_hub(tiny(), "org/model", licence="mit")
    gaitzoo.push_to_hub(tiny(), "org/model", licence="cc0-1.0")
    assert b"cc0-1.0" in hub.repositories["org/model"].files()["README.md"]
    hub.put("org/edited", {"README.md": b"our own words"})
    gaitzoo.push_to_hub(tiny(), "org/edited")
    assert hub.repositories["org/edited"].files()["README.md"] == b"our own words"


def test_a_tag_names_weights_in_the_organisation(hub, monkeypatch):
    with pytest.raises(ValueError, match=r"did you mean gat_nano\.synth"):
        gaitzoo.create_model("gat_nano.synt")
    monkeypatch.setenv("GAITZOO_HUB_ORG", "lab")
    gaitzoo.push_to_hub(model := tiny("gat_gait3d"), "lab/gat_gait3d.clinic", trained_on="own data")
    assert same(gaitzoo.create_model("gat_gait3d.clinic"), model)


@pytest.mark.slow
def test_offline_mode_loads_from_the_cache_with_no_request(hub):
    gaitzoo.push_to_hub(tiny(), "org/model")
    gaitzoo.create_model("hf-hub:org/model")
    hub.requests.clear()
    program = (
        "from gaitzoo import create_model as c; print(c('hf-hub:org/model').name); c('hf-hub:a/b')"
    )
    done = python(
        "-c",
        program,
        check=False,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    assert done.stdout == "gat_nano\n"
    assert "not cached, and the Hub is offline" in done.stderr
    assert not hub.requests


def test_failures_name_their_cause(hub):
    hub.put("org/empty", {})
    hub.put("org/gated", {})
    hub.repositories["org/gated"].gated = True
    causes = {
        "org/absent": "no such repository",
        "org/gated": "gated; accept",
        "org/empty": "no such file",
        "org/empty@v9": "org/empty@v9: it has no such revision",
        "a/b/c": "looks like org/name",
    }
    for source, cause in causes.items():
        with pytest.raises(WeightsError, match=cause):
            gaitzoo.create_model(f"hf-hub:{source}")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (403, "forbidden"),
        (404, "HTTP 404"),
        (429, "limiting"),
        (503, "server failed"),
        ("drop", "broke"),
    ],
)
def test_http_faults_are_not_called_offline(fault, cause, hub, monkeypatch):
    gaitzoo.push_to_hub(tiny(), "org/model")
    hub.fault = fault
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(WeightsError, match=cause):
        gaitzoo.create_model("hf-hub:org/model")


def test_a_push_neither_publishes_nor_overwrites_unasked(hub, people, tmp_path):
    hub.put("org/public", {}, private=False)
    hub.put("org/bert", {"config.json": b'{"model_type": "bert"}'})
    hub.put("org/plain", {"model.safetensors": b"theirs"})
    hub.put("org/theirs", {})
    hub.repositories["org/theirs"].read_only = True
    causes = {
        "public": "is public",
        "bert": "did not write",
        "plain": "did not write",
        "theirs": "forbidden",
    }
    for name, cause in causes.items():
        with pytest.raises(WeightsError, match=cause):
            gaitzoo.push_to_hub(tiny(), f"org/{name}")
        with pytest.raises(WeightsError, match=cause):
            gaitzoo.train(tiny(), people, tmp_path / "run", push_to_hub=f"org/{name}")
        assert len(hub.repositories[f"org/{name}"].commits) == 1
    assert not (tmp_path / "run").exists()
    gaitzoo.push_to_hub(tiny(), "org/public", private=False)
    assert "model.safetensors" in hub.repositories["org/public"].files()


def test_no_source_says_how_to_make_one(hub):
    message = r"no published weights.*gaitbase_gait3d.*gaitzoo train gat_gait3d .*--push-to-hub"
    with pytest.raises(WeightsError, match=message):
        gaitzoo.create_model("gat_gait3d", pretrained=True)
    assert not hub.requests


def test_pretrained_from_the_organisation_must_be_what_the_name_says(hub, monkeypatch, caplog):
    monkeypatch.setenv("GAITZOO_HUB_ORG", "lab")
    model = tiny("gat_gait3d")
    for wrong, trained_on in [(model, None), (model, "grew"), (tiny("gaitbase_gait3d"), "gait3d")]:
        gaitzoo.push_to_hub(wrong, "lab/gat_gait3d", trained_on=trained_on)
        with pytest.raises(WeightsError, match="not what gat_gait3d promises"):
            gaitzoo.create_model("gat_gait3d", pretrained=True)
    assert "pretrained=True will refuse them" in caplog.text
    gaitzoo.push_to_hub(model, "lab/gat_gait3d", trained_on="gait3d")
    assert same(gaitzoo.create_model("gat_gait3d", pretrained=True), model)


@pytest.mark.parametrize(
    "name", ["deepgaitv2_p3d_gait3d", "deepgaitv2_p3d_sustech1k", "gaitbase_gait3d"]
)
def test_the_weight_table_downloads_converts_and_carries_its_terms(name, hub, tmp_path, caplog):
    entry = WEIGHTS[name]
    hub.put(entry.repository, {entry.path: peer_checkpoint(name, tmp_path / "run.pt").read_bytes()})
    model = gaitzoo.create_model(name, pretrained=True)
    expected = torch.from_numpy(np.load(GOLDEN / f"{name}.npz")["embedding_t7"]).T
    assert_near(
        gaitzoo.embed(model, [np.load(GOLDEN / "inputs.npz")["t7"]], alignment="none")[0], expected
    )
    assert "academic use only" in caplog.text
    assert model.provenance.trained_on == name.rpartition("_")[2]

    hub.requests.clear()
    model = gaitzoo.create_model(name, pretrained=True, num_classes=3)
    assert not hub.requests
    model.head.fc.weight.data += 1
    gaitzoo.save_model(model, tmp_path / "tuned", trained_on="own data", licence="mit")
    assert "academic use only" in (tmp_path / "tuned/README.md").read_text()
    assert (
        gaitzoo.create_model(f"local-dir:{tmp_path / 'tuned'}").provenance.terms
        == entry.provenance.terms
    )


def test_the_documented_table_is_the_registry():
    listing = python("-m", "gaitzoo", "models").stdout
    assert listing.count("\n") == len(gaitzoo.list_models()) + 2
    assert listing in (ROOT / "docs/models.md").read_text("utf-8")


@pytest.mark.hub
@pytest.mark.parametrize("name", WEIGHTS)
def test_every_published_file_loads_and_tells_people_apart(name):
    first, again, other = gaitzoo.embed(
        gaitzoo.create_model(name, pretrained=True),
        [*clips(1, 30)[0].split(15), clips(1, 15, seed=1)[0]],
    )[:, None]
    assert gaitzoo.distance(first, again) < gaitzoo.distance(first, other)
