import copy

import pytest
import torch

import gaitzoo
from tests.benchmarks.plain import plainly
from tests.helpers import TINY_GAT, assert_near, clips, scramble, tiny

ABLATIONS = [
    *({"stem": stem} for stem in [(), (64,), (64, 128), (64, 64, 128, 256)]),
    *({"stem_norm": norm} for norm in ["batch", "instance_batch"]),
    *({"depth": depth} for depth in [8, 12]),
    *({"heads": heads} for heads in [4, 16]),
    *({"class_tokens": tokens} for tokens in [8, 32]),
    *({"long_range_heads": heads} for heads in [8, 32]),
    *({"global_position": table} for table in [None, "3d"]),
    {"rope": False, "relative_bias": False},
    {"relative_bias": False},
    {"rope": False},
]


def on_meta(name, **options):
    with torch.device("meta"):
        return gaitzoo.create_model(name, **options).eval()


def test_table_1():
    gait3d, grew, ccgr = map(on_meta, ["gat_gait3d", "gat_grew", "gat_ccgr_mini"])
    assert round(sum(parameter.numel() for parameter in gait3d.parameters()) / 1e6, 1) == 46.5
    mixers = [block.attention for block in grew.stages[1:-1]]
    assert [mixer.shift for mixer in mixers] == [(0, 0, 0), (2, 2, 2)] * 7
    shapes = [(mixer.dim, mixer.out_dim, mixer.heads) for mixer in mixers]
    assert shapes == [(288, 288, 8)] * 12 + [(288, 576, 16), (576, 576, 16)]
    assert (len(gait3d.pool.class_tokens), len(ccgr.pool.class_tokens)) == (16, 32)
    assert (tiny_temperature := gaitzoo.create_model("gat_nano").pool.temperature).eq(64).all()
    assert tiny_temperature.requires_grad


@pytest.mark.parametrize("options", ABLATIONS, ids=str)
def test_every_ablation_is_another_full_size_model_that_runs(options):
    def outline(model):
        return repr(model), [parameter.shape for parameter in model.parameters()]

    model = on_meta("gat_gait3d", **options)
    assert model(torch.empty(1, 5, 64, 64, device="meta")).shape == (1, 16, 256)
    assert outline(model) != outline(on_meta("gat_gait3d"))


@torch.no_grad()
def test_global3d_keeps_the_contract():
    model, x = tiny(global_position="3d"), clips(2, 40)
    assert_near(model(x, [40, 7])[1], model(x[1:, :7])[0])
    assert_near(gaitzoo.embed(model, x), model(x), 1e-4)


@torch.no_grad()
def test_full_size_embed_equals_the_plainly_written_model():
    model, x = gaitzoo.create_model("gat_gait3d", num_classes=0).eval(), clips(1, 5)
    assert_near(gaitzoo.embed(model, x), plainly(copy.deepcopy(model))(x), 1e-4)


@pytest.mark.parametrize("options", [{}, TINY_GAT | {"stem": (32, 32, 32)}], ids=["nano", "paper"])
def test_gradients_equal_the_plainly_written_model(options):
    model = scramble(gaitzoo.create_model("gat_nano", **options)).double()
    results = []
    for each in (model, plainly(copy.deepcopy(model))):
        each(clips(2, 5)).square().sum().backward()
        results.append(
            torch.cat([p.grad.flatten() for p in each.parameters() if p.grad is not None])
        )
    assert_near(*results, 1e-6)
