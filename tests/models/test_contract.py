"""What every model promises. A new family joins by being registered."""

import copy
import io
import pickle
import re

import pytest
import torch
import torch.distributed as dist
from timm.models import group_parameters
from torch.nn.parallel import DistributedDataParallel

import gaitzoo
from gaitzoo.losses import PartCrossEntropy, TripletLoss
from tests.helpers import FAMILIES, assert_near, clips, scramble, tiny

#: Variants whose layers differ from those of their family's first name.
OTHERS = [
    "deepgaitv2_3d_gait3d",
    "deepgaitv2_p3d_gait3d",
    "gat_nano",
    "gaitpart_grew",
    "gaitgl_bnneck_grew",
    "sillang_gl_gait3d",
]
once_a_family = pytest.mark.parametrize("model", FAMILIES, indirect=True)


@pytest.fixture(params=FAMILIES + OTHERS)
def model(request, language_model):
    if request.param == "gat_nano":  # Small as it is, and laid out unlike the other GaTs.
        return scramble(gaitzoo.create_model("gat_nano", num_classes=5)).eval()
    return tiny(request.param, language_model)


def gradients(model, *inputs, wrapper=None):
    torch.manual_seed(1)
    model.zero_grad()
    embeddings = (model if wrapper is None else wrapper)(*inputs)
    PartCrossEntropy()(model.classify(embeddings), torch.arange(len(embeddings))).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


@pytest.mark.parametrize("name", gaitzoo.list_models())
def test_every_name_builds_on_the_meta_device(name, hub):
    with torch.device("meta"):
        built = gaitzoo.create_model(name)
    assert all(parameter.is_meta for parameter in built.parameters())
    assert built.name == name
    assert not hub.requests


def test_one_return_type_and_every_parameter_learns(model):
    x = clips(3)
    assert model(x).shape == model.train()(x).shape == (3, *model.embedding_shape)
    assert model.classify(model(x)).shape == (3, model.embedding_shape[0], 5)
    assert gradients(model, x).isfinite().all()
    assert [
        name for name, p in model.named_parameters() if p.requires_grad and not p.grad.any()
    ] == []


def test_timm_methods(model):
    x, lengths = clips(), [6, 4]
    features = model.forward_features(x, lengths)
    assert_near(model.forward_head(features, lengths), model(x, lengths))
    assert_near(
        model.head(model.forward_head(features, lengths, pre_logits=True)), model(x, lengths)
    )
    last, every = model.forward_intermediates(x)
    assert len(every) == len(model.stages)
    assert torch.equal(last, every[-1])
    assert torch.equal(model.forward_intermediates(x, indices=2)[1][0], every[-2])
    assert torch.equal(model.forward_intermediates(x, indices=[0])[1][0], every[0])

    names = {name for name, _ in model.named_parameters()}
    assert model.no_weight_decay() <= names
    groups = group_parameters(model, model.group_matcher())
    assert len(groups) >= len(group_parameters(model, model.group_matcher(coarse=True))) > 3
    assert all(name.startswith("stages.0.") for name in groups[0])
    assert "head.fc.weight" in groups[max(groups)]


def test_reset_classifier_changes_nothing_else(model):
    before = copy.deepcopy(model.state_dict())
    model.reset_classifier(9)
    assert model.get_classifier().weight.shape == (*model.embedding_shape, 9)
    assert model.num_classes == 9
    model.reset_classifier(0)
    del before["head.classifier.weight"]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="reset_classifier"):
        model.classify(model(clips()))


def test_types_and_widths_agree(model):
    x, width = clips(), model.input_size[1]
    expected = model(x)
    assert_near(model(x / 255), expected)
    assert_near(model(x[..., 32 - width // 2 : 32 + width // 2]), expected)
    body = x > 127
    for masks in (body.byte(), body.long() * 7, body.float() * 255, body.byte() / 255):
        assert_near(model(masks), model(body))
    assert_near(model(torch.cat([x[:1] / 255, x[1:].float()])), expected)
    narrow = x[..., 14:50]
    assert_near(model(narrow), model(torch.nn.functional.pad(narrow, (14, 14))))


@once_a_family
@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((1, 3, 128, 88), "64 pixels high"),
        ((1, 3, 64, 44, 3), "no colour axis"),
        ((3, 64, 64, 3), "no colour axis"),
        ((3, 64, 44), "clip[None]"),
        ((1, 0, 64, 44), "at least one frame"),
    ],
)
def test_bad_shapes_say_what_to_do(model, shape, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        model(torch.zeros(shape))


@once_a_family
@pytest.mark.parametrize("lengths", [[0, 3], [7, 3], [3], [2.0, 3.0]])
def test_bad_lengths_are_refused(model, lengths):
    with pytest.raises(ValueError, match="lengths must"):
        model(clips(), lengths)


@torch.no_grad()
@pytest.mark.parametrize("lengths", [[1, 2, 3, 4, 5, 8, 13], [1, 2], [7, 30, 61]], ids=str)
def test_a_clip_is_the_same_alone_and_in_a_padded_batch(model, lengths):
    x = clips(len(lengths), max(lengths)) / 255
    alone = torch.cat([model(clip[None, :length]) for clip, length in zip(x, lengths, strict=True)])
    for clip, length in zip(x, lengths, strict=True):
        clip[length:] = torch.nan
    for batched, expected in zip(model(x, torch.tensor(lengths)), alone, strict=True):
        assert_near(batched, expected)


def test_padding_changes_nothing_in_training(model):
    x, lengths = clips(3, 7) / 255, torch.tensor([7, 4, 2])
    longer = torch.cat([x, torch.rand(3, 5, 64, 64)], 1)
    longer[1, 4:] = 1
    twin = copy.deepcopy(model.train().double())
    assert_near(gradients(twin, longer, lengths), gradients(model, x, lengths))
    torch.testing.assert_close(twin.state_dict(), model.state_dict())


@torch.no_grad()
@pytest.mark.parametrize("last", [None, 12])
def test_a_stream_equals_forward_at_every_moment(model, last):
    walk, stream = clips(1, 43)[0], gaitzoo.Embedder(model).stream(last)
    for count, frame in enumerate(walk, start=1):
        assert stream.push(frame)
        if count in (1, 2, 8, 9, 17, 30, 43):
            kept = walk[:count][-(last or count) :]
            assert len(stream) == len(kept)
            assert_near(stream.embedding(), model(kept[None])[0], 1e-4)


def test_second_derivatives_and_torch_func(model):
    model, x = model.double(), (0.1 + 0.8 * torch.rand(2, 4, 64, 64)).double()
    weights = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}
    name, direction = next(iter(weights)), torch.randn_like(next(iter(weights.values())))

    def loss(weight, clips=x):
        return torch.func.functional_call(model, {name: weight}, (clips,)).square().sum()

    weight = weights[name].clone().requires_grad_()
    (first,) = torch.autograd.grad(loss(weight), weight, create_graph=True)
    (second,) = torch.autograd.grad(first, weight, direction)
    assert_near(torch.func.grad(loss)(weights[name]), first)
    # torch 2.11's forward-mode GroupNorm cannot take channels-last images.
    if torch.__version__ >= "2.14" or not any(
        isinstance(m, torch.nn.GroupNorm) for m in model.modules()
    ):
        assert_near(
            torch.func.jvp(torch.func.grad(loss), (weights[name],), (direction,))[1], second
        )
    each = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights[name], x[:, None])
    assert_near(each.sum(0), first)


@once_a_family
def test_a_padded_training_step_never_reads_a_value_on_the_host(model):
    """The meta device has no values, so whatever would wait for a GPU fails there."""
    if hasattr(model, "language"):
        model.language = torch.nn.Identity()
    x = torch.empty(4, 6, 64, 64, dtype=torch.uint8, device="meta")
    embeddings = model.to("meta").train()(x, torch.tensor([6, 4, 5, 3]))
    TripletLoss()(embeddings, torch.empty(4, dtype=torch.long, device="meta")).backward()
    assert gaitzoo.distance(embeddings, embeddings).shape == (4, 4)


@torch.no_grad()
def test_embed_equals_forward(model):
    walks = [clips(1, frames, seed=frames)[0] for frames in (1, 3, 70, 9, 2)]
    for embedding, walk in zip(gaitzoo.embed(model, walks), walks, strict=True):
        assert_near(embedding, model(walk[None])[0], 1e-4)


@torch.no_grad()
@once_a_family
def test_frames_past_720_count(model):
    still = clips(1, 1)[0].expand(726, -1, -1)
    changed = torch.cat([still[:723], clips(1, 3, seed=1)[0]])
    first, second = gaitzoo.embed(model, [still, changed])
    assert (first - second).norm() > 1e-5 * first.norm()


def test_grad_checkpointing_changes_no_gradient_or_statistic(model):
    x, twin = clips(3), copy.deepcopy(model.train())
    twin.set_grad_checkpointing()
    results, held = [], []
    for each in (model, twin):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=sizes: s.append(t.numel()) or t, lambda t: t
        ):
            results.append(gradients(each, x, [6, 5, 3]))
        held.append(sum(sizes))
    assert_near(*results)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    assert held[1] < held[0]


def test_copies_and_saves(model, tmp_path):
    x, buffer = clips(), io.BytesIO()
    model.set_grad_checkpointing()
    gaitzoo.save_model(model, tmp_path / "model")
    loaded = gaitzoo.create_model(f"local-dir:{tmp_path / 'model'}")
    assert not any(module.training for module in loaded.modules())
    assert loaded.config == model.config
    torch.save(model.state_dict(), buffer)
    loaded.load_state_dict(torch.load(io.BytesIO(buffer.getvalue())))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
        assert_near(twin(x), model(x), 1e-6)


@once_a_family
def test_autocast(model):
    x = clips(2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        low, embedded = model(x, [4, 3]), gaitzoo.embed(model, x[:1])
    assert_near(low.float(), model(x, [4, 3]), 0.1)
    assert_near(embedded, model(x[:1]), 0.1)
    low.float().square().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.slow
@once_a_family
def test_compiles_as_one_graph(model):
    torch.compiler.reset()
    x, lengths = clips(2, 6), torch.tensor([6, 4])
    compiled = torch.compile(model.train(), backend="aot_eager", fullgraph=True)
    for part in model.modules():  # Compiled dropout draws other numbers.
        vars(part).update({"drop_path": 0} if hasattr(part, "drop_path") else {})
    assert_near(gradients(model, x, lengths, wrapper=compiled), gradients(model, x, lengths), 1e-3)


@pytest.mark.slow
@once_a_family
def test_ddp(model, tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        wrapped = DistributedDataParallel(model.train())
        for _ in range(2):  # DDP notices an unused parameter on the second step.
            assert_near(gradients(model, clips(3), wrapper=wrapped), gradients(model, clips(3)))
        assert_near(gaitzoo.embed(wrapped, clips()), model.eval()(clips()), 1e-4)
    finally:
        dist.destroy_process_group()


@pytest.mark.slow
@once_a_family
def test_exports(model, tmp_path):
    gaitzoo.export_onnx(model, tmp_path / "model.onnx")
    exported = gaitzoo.load_onnx(tmp_path / "model.onnx")
    for size in [(4, 7), (1, 31)]:
        assert_near(exported(clips(*size)), model(clips(*size)), 1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(model, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    walks = [clips(1, frames, seed=frames)[0] for frames in (7, 30, 61, 1100)]
    expected = gaitzoo.embed(model, walks)
    assert_near(gaitzoo.embed(model.cuda(), walks, precision="float32").cpu(), expected, 1e-4)
    assert_near(gaitzoo.embed(model, walks).cpu(), expected, 2e-2)  # In float16, and as a batch.
    assert_near(gaitzoo.embed(model, walks[:1]).cpu(), expected[:1], 2e-2)
