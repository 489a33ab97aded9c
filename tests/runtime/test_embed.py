import copy
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gaitzoo
from gaitzoo import layers
from gaitzoo.errors import ClipError, WeightsError
from gaitzoo.runtime import Reach, fast_training, reach_of, register_reach
from gaitzoo.runtime.attention import FusedAttention
from gaitzoo.runtime.engine import Engine
from gaitzoo.runtime.gpu import HalfGroupNorm
from gaitzoo.runtime.twins import FoldedConv
from tests.helpers import assert_near, clips, scramble, tiny
from tests.walkers import draw_walk, write_frames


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


def test_batches_as_on_a_gpu():
    model, walks = tiny(), [clips(1, frames, seed=frames)[0] for frames in (7, 30, 12, 1, 61, 7)]
    batched = gaitzoo.Embedder(model)._engine.in_batches(iter(walks), frames=100)
    expected = torch.cat([model(walk[None]) for walk in walks])
    assert_near(torch.stack(list(batched)), expected, 1e-4)


def test_loose_frames_are_one_clip(tmp_path):
    model, masks = tiny(), draw_walk(frames=12)
    expected, folder = gaitzoo.embed(model, [masks]), write_frames(tmp_path, masks)
    grey = masks[:, None]
    for frames in (folder.glob("*.png"), grey, grey.repeat(3, 1), masks[..., None], list(masks)):
        assert torch.equal(gaitzoo.embed(model, frames), expected)
    assert len(gaitzoo.embed(model, clips(5, 3))) == 5


@pytest.mark.parametrize("trained_as", ["exact", "area", "resize", "none"])
def test_raw_masks_are_aligned_as_the_weights_need(trained_as):
    model, masks = tiny(), draw_walk(size=(240, 320))
    model.provenance = model.provenance.with_options(alignment=trained_as)
    clip = gaitzoo.read_clip(masks, alignment="area" if trained_as == "area" else "exact")
    gallery = gaitzoo.Gallery(model)
    gallery.add("a", masks)
    for embedding in (
        gaitzoo.embed(model, masks),
        gaitzoo.embed(model, masks, alignment=trained_as),
    ):
        assert_near(embedding, model(clip[None]), 1e-4)
        assert gallery.search(embedding)[0].ranking[0].distance == 0


def test_an_embedder_is_a_snapshot_that_threads_and_copies_share():
    model, x = wide(), clips(4, 20)
    stem, plain = model.stages[0], model.stages[0].forward
    stem.forward = lambda *inputs: 2 * plain(*inputs)
    embedder, expected = gaitzoo.Embedder(model.train()), model.eval()(x)
    model.train().load_state_dict(wide().state_dict())
    with ThreadPoolExecutor(4) as pool:
        assert_near(torch.cat(list(pool.map(embedder, x))), expected, 1e-4)
    stock = gaitzoo.Embedder(wide())
    assert torch.equal(stock(x), pickle.loads(pickle.dumps(stock))(x))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_low_precision_is_near_and_comes_back_as_float32(precision):
    model, x = gaitzoo.create_model("gat_nano.synth"), clips(1, 20)
    low, exact = gaitzoo.embed(model, x, precision=precision), gaitzoo.embed(model, x)
    assert low.dtype == torch.float32
    assert 1e-5 < (low - exact).norm() / exact.norm() < 0.03


def test_nan_is_an_error():
    model = tiny()
    model.head.fc.weight.data[0, 0, 0] = torch.nan
    with pytest.raises(WeightsError, match="NaN"):
        gaitzoo.embed(model, clips())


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


class Smooth(layers.Block):
    longest = 0

    def forward(self, x, mask=None):
        Smooth.longest = max(Smooth.longest, x.shape[1])
        return x + torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 0, 1, -1))


@torch.no_grad()
def test_a_user_s_block_sees_the_whole_clip_until_it_has_a_reach():
    model, x = tiny("gaitbase_gait3d"), clips(1, 100)
    model.stages.insert(2, Smooth())
    expected = model(x)
    assert reach_of(model.stages) is None
    for longest in (100, 24):
        Smooth.longest = 0
        assert_near(gaitzoo.embed(model, x), expected)
        assert 0 < Smooth.longest <= longest
        register_reach(Smooth, Reach(frames=1))
    assert reach_of(model.stages) == Reach(frames=1)


@pytest.mark.parametrize("name", ["gat_nano", "deepgaitv2_p3d_gait3d", "swingait_gait3d"])
def test_a_stream_s_work_and_memory_do_not_grow(name, monkeypatch):
    run, work = FoldedConv.run, []
    monkeypatch.setattr(Engine, "__call__", None)  # Nothing may embed the whole clip again.
    stream = gaitzoo.Embedder(tiny(name)).stream()
    monkeypatch.setattr(
        FoldedConv, "run", lambda self, x, *a, **k: work.append(x.shape[1]) or run(self, x, *a, **k)
    )
    costs = []
    for _ in range(4):
        work.clear()
        for frame in clips(1, 48)[0]:
            stream.push(frame)
        stream.embedding()
        costs.append(sum(work))
    assert 0 < costs[3] <= 1.2 * costs[1]
    assert max(feeder.end - feeder.first for feeder in stream._pipeline.feeders) < 30


def test_a_stream_reads_masks_as_embed_does_and_skips_those_without_a_walker():
    embedder, masks = gaitzoo.Embedder(tiny()), draw_walk(frames=20) // 255
    stream, nobody = embedder.stream(), np.zeros_like(masks[0])
    with pytest.raises(ClipError, match="no frame"):
        stream.embedding()
    frames = [nobody, *masks[:9], nobody, masks[9] | np.roll(masks[9], 60, 1), *masks[9:]]
    assert sum(map(stream.push, frames)) == len(stream) == 20
    assert_near(stream.embedding(), embedder(masks)[0], 1e-4)


@pytest.mark.parametrize("lengths", [None, [6, 3]])
@pytest.mark.parametrize("name", ["gat_nano", "swingait_gait3d", "glgait_l_gait3d"])
def test_the_training_kernels_give_the_plain_gradients(name, lengths):
    model, results = tiny(name).double(), []
    for fast in (False, True):
        for part in model.modules() if fast else ():
            if type(part) is layers.DotProductAttention:  # As on CUDA.
                part.__class__ = FusedAttention
        with fast_training(model if fast else torch.nn.Identity()):
            loss = model(clips(), lengths).square().sum()
            results.append(torch.autograd.grad(loss, list(model.stages.parameters())))
    torch.testing.assert_close(*results)
    assert (
        type(next(part for part in model.modules() if isinstance(part, layers.Conv))) is layers.Conv
    )


def test_fused_attention_keeps_one_bias_for_all_clips():
    block, saved = scramble(layers.CosineWindowBlock(12, heads=2, shifted=True)), []
    block.attention.attend.__class__ = FusedAttention
    attend = torch.nn.functional.scaled_dot_product_attention
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            torch.nn.functional,
            "scaled_dot_product_attention",
            lambda q, k, v, bias, scale: (
                saved.append(bias.shape) or attend(q, k, v, bias, scale=scale)
            ),
        )
        block(torch.randn(5, 8, 8, 4, 12))
    assert saved == [(1, 2 * 2 * 2, 64, 64)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_gpu_s_group_norm_is_torch_s(dtype):
    norm, results = scramble(torch.nn.GroupNorm(3, 12)), []
    images, weights = (torch.randn(2, 5, 12, 8, 6) + 1).to(dtype)
    for cls, x in ((torch.nn.GroupNorm, images.float()), (HalfGroupNorm, images)):
        norm.__class__ = cls
        y = norm(x.requires_grad_())
        results.append([y, *torch.autograd.grad(y, [x, *norm.parameters()], weights.to(y))])
    for expected, found in zip(*results, strict=True):
        assert_near(found.float(), expected, 2 * torch.finfo(dtype).eps)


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
def test_full_size_chunks_give_the_same_result(monkeypatch):
    monkeypatch.undo()
    model, long = gaitzoo.create_model("gat_nano.synth"), clips(1, 30)[0].repeat(45, 1, 1)
    walks = [long, long[:70], long[:9]]
    assert_near(gaitzoo.embed(model, walks), torch.cat([model(walk[None]) for walk in walks]), 1e-4)
