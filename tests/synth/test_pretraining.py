import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.errors import DatasetError
from gaitzoo.synth import read_strides
from gaitzoo.synth.crowd import Crowd
from gaitzoo.training.pretraining import PretrainingRecipe
from gaitzoo.training.pretraining.batches import CrowdBatches
from gaitzoo.training.pretraining.objective import TruthObjective
from tests.helpers import FAMILIES, assert_near, tiny, torchrun

pytestmark = pytest.mark.slow
SMALL = {"crowd": 36, "people": 4, "warmup_steps": 1}


@pytest.fixture(scope="module")
def crowd(motions, tmp_path_factory):
    rendered = Crowd(tmp_path_factory.mktemp("crowd"), read_strides(motions), (64, 48), 0)
    rendered.claim()
    list(rendered.render(rendered.missing(50), workers=1))
    return rendered


def batches(crowd, **settings):
    return CrowdBatches(crowd, PretrainingRecipe(**SMALL | settings), seed=0)


def test_a_batch_holds_each_persons_own_frames_and_traits(crowd):
    source = batches(crowd, flip=0, steps=10)
    batch = source[3]
    assert batch.clips.shape == (8, 4, 64, 48)
    assert batch.clips.equal(batches(crowd, flip=0, steps=10)[3].clips)
    for clip, label in zip(batch.clips, batch.labels, strict=True):
        person = (source.traits == batch.extras["traits"][label]).all(1).nonzero().item()
        areas = crowd[person]["clips"].sum((2, 3), dtype=int)
        assert any(set(clip.sum((1, 2)).tolist()) <= set(walk.tolist()) for walk in areas)


def test_a_mirrored_clip_has_mirrored_poses(crowd):
    plain, mirrored = (batches(crowd, flip=flip)[0] for flip in (0, 1))
    poses = [batch.extras["poses"] + batches(crowd).mean_pose for batch in (plain, mirrored)]
    sideways = [*range(0, 20, 2), 30]
    signs = torch.ones(34).index_fill(0, torch.tensor(sideways), -1)
    assert_near(poses[1], poses[0] * signs)
    assert not plain.clips.equal(mirrored.clips)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_can_be_pretrained(name, crowd, language_model):
    model = tiny(name, language_model)
    objective = TruthObjective(model, PretrainingRecipe())
    objective(model.train(), batches(crowd, people=2)[0]).total.backward()
    assert model.head.fc.weight.grad.abs().sum() > 0


def test_it_learns_and_keeps_only_a_crowd_that_was_asked_for(motions, crowd, tmp_path):
    settings = SMALL | {"people": 8, "options": {"width": 24, "depth": 2}}
    model = gaitzoo.pretrain(
        "gat_nano", motions, tmp_path / "a", renders=crowd.folder, steps=40, **settings
    )
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator(str(tmp_path / "a/logs")).Reload().Scalars("loss/poses")
    losses = [each.value for each in logged]
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:10])
    assert gaitzoo.create_model(tmp_path / "a").provenance == model.provenance
    assert model.provenance.trained_on == "synth"
    assert not crowd.missing(50)
    gaitzoo.pretrain("gat_nano", motions, tmp_path / "b", steps=1, **settings)
    assert not (tmp_path / "b/crowd").exists()


def test_two_processes_share_a_run(motions, crowd, tmp_path):
    words = ["--motions", motions, "--renders", crowd.folder, "--crowd", 36, "--people", 4]
    torchrun("-m", "gaitzoo", "pretrain", "gat_nano", *words, "--steps", 3, "--out", tmp_path)
    assert gaitzoo.create_model(tmp_path).stages[0][0][0][0].norm.batch.num_batches_tracked == 3


def test_bad_settings_are_named(motions, crowd, tmp_path):
    with pytest.raises(ValueError, match="no use for margin"):
        gaitzoo.pretrain("gat_nano", motions, tmp_path, margin=0.3)
    with pytest.raises(ValueError, match="too small"):
        gaitzoo.pretrain("gat_nano", motions, tmp_path, crowd=10)
    with pytest.raises(DatasetError, match="rendered with"):
        gaitzoo.pretrain("gat_nano", motions, tmp_path, renders=crowd.folder, seed=1, **SMALL)
