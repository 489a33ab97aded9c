"""The peers' checkpoints open, and give the peers' numbers."""

import json

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.errors import WeightsError
from tests.helpers import GOLDEN, assert_near, peer_checkpoint, save_as_peer

NAMES = sorted(path.stem for path in GOLDEN.glob("*.json") if not path.stem.startswith("eval"))
INPUTS = {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "inputs.npz").items()}


def assert_golden(actual, expected):
    assert np.abs(actual.numpy().T - expected).max() <= 1e-5 * np.abs(expected).max()


@torch.no_grad()
@pytest.mark.parametrize("name", NAMES)
def test_embeddings_logits_and_size(name, tmp_path):
    options = {"width": 32} if name.startswith("glgait_b") else {}
    path = peer_checkpoint(name, tmp_path / "run.pt")
    model = gaitzoo.create_model(
        name.replace("glgait_b", "glgait_l"), checkpoint_path=path, **options
    )
    path.unlink()
    gold = np.load(GOLDEN / f"{name}.npz")
    for key in (key for key in gold if key.startswith("embedding") and "uncut" not in key):
        clip, _, first = key.removeprefix("embedding_").partition("_first")
        embedding = model(INPUTS[clip][None, : int(first) if first else None])
        assert_golden(embedding[0], gold[key])
        if f"logits_{clip}" in gold and not first:
            assert_golden(model.classify(embedding)[0, :, :16], gold[f"logits_{clip}"])
    assert_near(gaitzoo.embed(model, [INPUTS["t7"]])[0], torch.from_numpy(gold["embedding_t7"]).T)

    spare_part = 512 * 256 + 2 * 256 + 256 * 3000 if name.startswith("swingait") else 0
    published = json.loads((GOLDEN / f"{name}.json").read_text())["parameters"]
    assert sum(parameter.numel() for parameter in model.parameters()) == published - spare_part


@pytest.mark.parametrize(
    ("name", "parameters", "gmacs"),
    [
        ("gaitset_grew", 6_313_536, 0.430),
        ("gaitpart_grew", 4_841_248, 0.264),
        ("gaitgl_oumvlp", 95_620_449, 1.952),
    ],
)
def test_large_variants_have_the_published_size(name, parameters, gmacs):
    summary = gaitzoo.zoo.describe(name)
    assert summary.parameters == parameters
    assert summary.gmacs_per_frame == pytest.approx(gmacs, abs=2e-3)


def test_another_architecture_is_refused_with_its_keys(tmp_path):
    path = peer_checkpoint("deepgaitv2_p3d_sustech1k", tmp_path / "run.pt")
    with pytest.raises(WeightsError, match=r"unexpected: stages\.2\.0\.temporal\.weight"):
        gaitzoo.create_model("gaitbase_sustech1k", checkpoint_path=path)
    with pytest.raises(WeightsError, match=r"missing: stages\.2\.1\.conv1\.weight"):
        gaitzoo.create_model("deepgaitv2_p3d_gait3d", checkpoint_path=path)
    assert gaitzoo.create_model("deepgaitv2_p3d_ccpg", checkpoint_path=path).num_classes == 250
    for name in ("gat_nano", "swingait_ccpg", "gaitpart_casiab"):
        with pytest.raises(WeightsError, match=f"does not fit {name}"):
            gaitzoo.create_model(name, checkpoint_path=path)


def test_new_class_count_and_stray_keys(tmp_path):
    path = peer_checkpoint("gaitgl_casiab", tmp_path / "run.pt")
    original = gaitzoo.create_model("gaitgl_casiab", checkpoint_path=path)
    save_as_peer(torch.load(path)["model"] | {"loss_aggregator.count": torch.ones(1)}, path)
    changed = gaitzoo.create_model("gaitgl_casiab", checkpoint_path=path, num_classes=3)
    assert changed.get_classifier().weight.shape[-1] == 3
    assert torch.equal(changed(INPUTS["t7"][None]), original(INPUTS["t7"][None]))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_cannot_run_code_and_damage_is_named(tmp_path):
    torch.save({"model": Touch(tmp_path / "touched")}, tmp_path / "code.pt")
    whole = peer_checkpoint("gaitpart_casiab", tmp_path / "cut.pt")
    whole.write_bytes(whole.read_bytes()[:-999])
    torch.save([1, 2], tmp_path / "list.pt")
    for name in ("code.pt", "cut.pt", "list.pt", "absent.pt"):
        with pytest.raises(WeightsError, match=name):
            gaitzoo.create_model("gaitpart_casiab", checkpoint_path=tmp_path / name)
    assert not (tmp_path / "touched").exists()
