import copy
import shutil

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo.errors import ClipError
from gaitzoo.inference import embedding
from gaitzoo.inference.pieces import run_in_pieces
from gaitzoo.inference.tuning import tune
from tests.helpers import assert_near, clips, tiny


def wide():
    """Wide enough for every kind of Winograd filter."""
    return tiny("deepgaitv2_p3d_gait3d", width=32, depths=(1, 1, 1, 1))


def test_paths_arrays_and_generators_in_order(people):
    model, path = tiny(), people / "p1/walk0"
    walks = [path, clips(1, 3)[0], str(path), *clips(17, 2).float().numpy()]
    expected = torch.cat([model(gaitzoo.read_clip(walk)[None]) for walk in walks])
    assert_near(gaitzoo.embed(model, iter(walks)), expected, 1e-4)
    assert_near(gaitzoo.embed(model, path), expected[:1], 1e-4)
    assert gaitzoo.embed(model, []).shape == (0, 16, 8)


def test_batches_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(embedding, "_CPU_FRAMES", 100)
    model, walks = tiny(), [clips(1, frames, seed=frames)[0] for frames in (7, 30, 12, 1, 61, 7)]
    assert_near(gaitzoo.embed(model, walks), torch.cat([model(walk[None]) for walk in walks]), 1e-4)


def test_mode_and_weights_are_left_as_found():
    model = wide().train()
    model.stages[1].eval()
    modes, state = (
        [module.training for module in model.modules()],
        copy.deepcopy(model.state_dict()),
    )
    result = gaitzoo.embed(model, clips())
    assert [module.training for module in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert not result.requires_grad
    assert_near(result, model.eval()(clips()), 1e-4)


def optimiser_step(model):
    model.train()(clips()).square().sum().backward()
    torch.optim.Adam(model.parameters(), fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        optimiser_step,
        lambda model: model.load_state_dict(wide().state_dict()),
        lambda model: model.load_state_dict(wide().state_dict(), assign=True),
        lambda model: model.stages[3][0].conv2.weight.data.neg_(),
        lambda model: model.stages[3][0].conv2.norm.batch.running_mean.numpy().fill(1),
    ],
    ids=["step", "load", "assign", "data", "numpy"],
)
def test_embed_follows_the_weights(change):
    model = wide()
    before = gaitzoo.embed(model, clips())
    change(model)
    after = gaitzoo.embed(model, clips())
    assert (after - before).norm() > 1e-3 * before.norm()
    assert_near(after, model.eval()(clips()), 1e-4)


def test_hooks_and_other_types_are_honoured():
    model = wide().double()
    model.stages[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_near(gaitzoo.embed(model, clips()), model(clips()), 1e-10)


@torch.no_grad()
def test_no_block_sees_more_frames_as_the_clip_grows():
    model, seen = tiny(depth=6), []
    for block in model.stages.blocks():
        block.register_forward_hook(lambda module, inputs, output: seen.append(inputs[0].shape[1]))
    assert (
        sum(
            piece.shape[1]
            for piece in run_in_pieces(model.stages, torch.rand(1, 200, 64, 48), frames=16)
        )
        == 200
    )
    assert max(seen) <= 48


def test_a_long_job_goes_on_past_damage(people, tmp_path):
    root = shutil.copytree(people / "p0", tmp_path / "p0")
    (root / "walk1/002.png").write_bytes(b"")
    (root / "cut.npy").write_bytes(b"\x93NUMPY")
    with pytest.raises(ClipError, match=r"002\.png"):
        gaitzoo.embed(tiny(), [root / "walk1"])
    result = gaitzoo.inference.embed_paths(tiny(), [root])
    assert result.names == [str(root / f"walk{take}") for take in range(3)]
    assert "002.png" in result.omissions.files[0]
    assert "cut.npy" in result.omissions.clips[0]
    result.save(tmp_path / "out.npz")
    assert np.array_equal(np.load(tmp_path / "out.npz")["embeddings"], result.embeddings)
    assert (tmp_path / "out.npz").stat().st_mode & 0o077 == 0


@torch.no_grad()
def test_a_small_model_takes_larger_pieces_with_the_same_result(monkeypatch):
    monkeypatch.undo()
    model, long = gaitzoo.create_model("gat_nano.synth"), clips(1, 30)[0].repeat(10, 1, 1)
    assert embedding._cpu_frames(tune(model)) == 256
    assert embedding._cpu_frames(tune(gaitzoo.create_model("gaitpart_casiab"))) == 32
    walks = [long, long[:70], long[:9]]
    assert_near(gaitzoo.embed(model, walks), torch.cat([model(walk[None]) for walk in walks]), 1e-4)
