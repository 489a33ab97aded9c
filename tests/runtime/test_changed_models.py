"""``embed`` is the model, whatever has been done to it."""

import copy
import types

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import gaitzoo
from gaitzoo import layers
from gaitzoo.runtime import engine
from gaitzoo.runtime.cpu import onednn, winograd
from gaitzoo.runtime.cpu.convolution import Kernel
from tests.helpers import assert_near, clips, scramble, tiny


def small(name, **options):
    """Wide enough for Winograd, with a first stride that keeps it quick."""
    model = tiny(name, **options)
    model.stages.insert(0, layers.PerFrame(nn.AvgPool2d((1, 4))))
    return model


MODELS = {
    "p3d": lambda: small("deepgaitv2_p3d_gait3d", width=32, depths=(1, 1, 1, 1)),
    "gat": lambda: tiny(stem=(32, 32, 32), stem_strides=(4, 1, 1), patch=4, depth=3),
    "swin": lambda: tiny("swingait_gait3d"),
    "gaitgl": lambda: tiny("gaitgl_casiab"),
    "gaitpart": lambda: tiny("gaitpart_casiab"),
}


def mixed(x):
    """A change that depends on the whole of an axis which is time in most tensors."""
    return x + 0.5 * x.mean(1, keepdim=True) if isinstance(x, torch.Tensor) and x.ndim > 1 else x


def hook(module):
    module.register_forward_hook(lambda _, inputs, output: mixed(output))


def pre_hook(module):
    module.register_forward_pre_hook(
        lambda _, inputs: (mixed(inputs[0].float()), *inputs[1:]) if inputs else None
    )


def patch(module):
    plain = module.forward
    module.forward = lambda *inputs: mixed(plain(*inputs))


def bound_patch(module):
    plain = type(module).forward
    module.forward = types.MethodType(lambda self, *inputs: mixed(plain(self, *inputs)), module)


def subclass(module):
    class Changed(type(module)):
        def forward(self, *inputs):
            return mixed(super().forward(*inputs))

    module.__class__ = Changed


def swap(module):
    """Put stock blocks of another reach among stock blocks."""
    for name, child in module.named_children():
        if type(child) is layers.Conv and child.stride[0] == 1:
            wide, narrow, *kernel = child.weight.shape
            kernel = (5 if kernel[0] > 1 else 3, *kernel[1:])
            setattr(
                module, name, layers.Conv(narrow, wide, kernel=kernel, stride=child.stride).eval()
            )
        elif type(child) is layers.BatchNorm:
            width = child.batch.num_features
            setattr(module, name, scramble(layers.P3DBlock(width, width)).eval())
        elif type(child) is layers.CosineWindowAttention:
            options = {"heads": child.heads, "out_dim": child.out_dim, "window": (3, 2, 2)}
            setattr(
                module, name, scramble(layers.WindowAttention(child.dim, **options, shifted=True))
            )
        elif type(child) is nn.GELU:
            setattr(module, name, nn.Softmax(1))


def insert(module):
    if type(module) is layers.Stack:
        module.append(nn.Dropout(0.5).eval()).append(nn.LeakyReLU(0.5, inplace=True))


class Mirrored(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x) + self.module(x.flip(-1))


CHANGES = [hook, pre_hook, patch, bound_patch, subclass, swap, swap, swap, insert]
WRAPPERS = [lambda model: model, Mirrored, lambda model: nn.Sequential(model, nn.Tanh())]


@settings(max_examples=60)
@given(
    name=st.sampled_from(list(MODELS)),
    changes=st.lists(st.tuples(st.sampled_from(CHANGES), st.integers(0, 999)), max_size=3),
    wrap=st.sampled_from([WRAPPERS[0], *WRAPPERS]),
    frames=st.sampled_from([5, 26, 41]),
)
@torch.no_grad()
def test_any_change(name, changes, wrap, frames):
    torch.manual_seed(frames)
    model, x = MODELS[name](), clips(1, frames)
    gaitzoo.embed(model, x[:, :3])  # What was prepared before the changes must not be used after.
    for change, place in changes:
        parts = [part for part in model.modules() if change is not swap or list(part.children())]
        change(parts[place % len(parts)])
    model = wrap(model)
    expected = model.eval()(x)
    embedder = gaitzoo.Embedder(model.train())
    stream = embedder.stream()
    for frame in x[0]:
        stream.push(frame)
    for actual in (gaitzoo.embed(model, x), embedder(x), stream.embedding()[None]):
        assert_near(actual, expected, 2e-4)
    assert all(part.training for part in model.modules())


@torch.no_grad()
@pytest.mark.parametrize("name", MODELS)
def test_stock_blocks_swapped_everywhere(name):
    model, x = MODELS[name](), clips(1, 50)
    for part in list(model.stages.modules()):
        if not isinstance(part, nn.Sequential):
            swap(part)
    assert_near(gaitzoo.embed(model, x), model(x), 2e-4)


@torch.no_grad()
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (layers.Conv, "convolve"),
        (layers.WindowBlock, "forward"),
        (gaitzoo.models.GaitModel, "forward_features"),
        (layers.attention, "with_norm"),
        (nn.Linear, "forward"),
    ],
)
def test_a_patched_class_or_function(owner, name, monkeypatch):
    model, x, plain = tiny(), clips(1, 30), getattr(owner, name)
    before = gaitzoo.embed(model, x)
    monkeypatch.setattr(owner, name, lambda *inputs: mixed(plain(*inputs)))
    assert_near(gaitzoo.embed(model, x), model(x), 1e-4)
    assert not torch.allclose(before, model(x), atol=1e-4)


def test_a_hook_fires_once_with_the_whole_clip():
    model, seen = tiny(), []
    model.stages[1].attention.qkv.register_forward_hook(lambda _, i, out: seen.append(out.shape))
    with torch.no_grad():
        model(x := clips(1, 50))
    gaitzoo.embed(model, x)
    gaitzoo.Embedder(model)(x)
    assert seen == seen[:1] * 3


def test_a_model_that_only_assembles_blocks_is_run_in_chunks():
    class Assembled(gaitzoo.models.DeepGait):
        def __init__(self, config):
            super().__init__(config)
            self.stages.insert(2, nn.Dropout())

    model = Assembled(tiny("gaitbase_gait3d").config)
    assert all(step.reach for step in gaitzoo.Embedder(model)._engine.route.steps)
    assert_near(gaitzoo.embed(model, clips(1, 30)), model.eval()(clips(1, 30)))


@pytest.mark.skipif(not onednn.available(), reason="needs oneDNN")
@settings(max_examples=40)
@given(
    kernel=st.sampled_from([(1, 3, 3), (3, 1, 1), (3, 3, 3)]),
    stride=st.sampled_from([1, 1, 2]),
    shape=st.tuples(st.integers(1, 2), st.integers(3, 14), st.integers(3, 9), st.integers(1, 9)),
    valid=st.booleans(),
    avx512=st.booleans(),
    working_set=st.sampled_from([1, 10**5, 10**7]),
)
def test_kernels_match_direct_convolution(kernel, stride, shape, valid, avx512, working_set):
    x, weight, bias = torch.randn(*shape, 128), torch.randn(130, 128, *kernel), torch.randn(130)
    strides, padding = (1, stride, stride), [size // 2 for size in kernel]
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(onednn, "beats_mkl", lambda: avx512)
        patches.setattr(winograd, "_LARGEST_SET", working_set)
        actual = Kernel(weight, 30 * bias, strides, padding, "leaky_relu")(x, valid)
    padding[0] *= not valid
    inputs = (each.double() for each in (x.movedim(-1, 1), weight, 30 * bias))
    assert_near(actual, F.leaky_relu(F.conv3d(*inputs, strides, padding)).movedim(1, -1))


@torch.no_grad()
def test_the_path_of_avx512_processors(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(engine, "_CPU_VALUES", 2**21)
    model, x = copy.deepcopy(gaitzoo.create_model("gat_nano.synth")), clips(1, 60)
    assert_near(gaitzoo.embed(model, x), model(x), 1e-4)
