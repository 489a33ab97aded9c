"""Both papers' models, whole, against their equations written out with the same tensors."""

import json

import pytest
import torch
import torch.nn.functional as F

import gaitzoo
from tests.helpers import assert_near, clips, tiny
from tests.layers.test_attention import all_pairs


def linear(layer, x):
    return x @ layer.weight.T + layer.bias


def two_layers(mlp, x):
    return linear(mlp[2], F.gelu(linear(mlp[0], x)))


def layer_norm(norm, x):
    return F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias)


def by_part(x, weight):
    return torch.stack([vector @ matrix for vector, matrix in zip(x, weight, strict=True)])


def batch_norm(norm, x):
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)


def gat_stem(stem, x):
    """Table 5's [C, R, R] on ``[1, C, T, H, W]``: only the last block has a stride."""
    x = batch_norm(stem[0].norm.batch, F.conv3d(x, stem[0].weight, padding=1)).relu()
    for block, stride in zip(stem[1:], [1, (1, 2, 2)][3 - len(stem) :], strict=True):
        assert block.conv1.weight.shape[2:] == block.conv2.weight.shape[2:] == (3, 3, 3)
        first, second = F.conv3d(x, block.conv1.weight, None, stride, 1).chunk(2, 1)
        group = block.conv1.norm.group
        frames = F.group_norm(first[0].transpose(0, 1), 2, group.weight, group.bias)
        y = torch.cat([frames.transpose(0, 1)[None], batch_norm(block.conv1.norm.batch, second)], 1)
        y = batch_norm(block.conv2.norm.batch, F.conv3d(y.relu(), block.conv2.weight, padding=1))
        if block.shortcut is not None:
            x = batch_norm(
                block.shortcut.norm.batch, F.conv3d(x, block.shortcut.weight, None, stride)
            )
        x = (x + y).relu()
    return x


@pytest.mark.parametrize("stem", [(4, 8, 8), (4, 8)])
@torch.no_grad()
def test_gat_is_figure_2(stem):
    model, clip = tiny(stem=stem, depth=3).double(), clips(1, 3)
    (convolutions, projection), position = model.stages[0]
    x = gat_stem(list(convolutions), clip[:, None, :, :, 8:56].double() / 255)
    x = F.conv3d(x, projection.weight, projection.bias, (1, 2, 2), 1)[0].movedim(0, -1)
    x = x + position.table  # Equation 4.
    for index, block in enumerate(list(model.stages)[1:-1]):
        assert block.attention.window == (4, 4, 4)
        shortcut = x @ block.shortcut.weight.T if index == 1 else x
        x = shortcut + all_pairs(block.attention, layer_norm(block.norm1, x), index % 2)
        x = x + two_layers(block.mlp, layer_norm(block.norm2, x))
    x = F.layer_norm(x, (24,), *model.stages[-1].parameters())
    assert_near(model(clip)[0], by_part(model.pool(x[None])[0], model.head.fc.weight), 1e-9)


def test_every_temperature_starts_at_64_and_learns():
    model = gaitzoo.create_model("gat_nano")
    found = [p for name, p in model.named_parameters() if name.endswith("temperature")]
    assert len(found) == 5
    assert all(each.eq(64).all() and each.requires_grad for each in found)


def test_a_new_gats_embeddings_are_not_far_under_the_triplet_margin():
    embeddings = gaitzoo.create_model("gat_nano").train()(clips(4, 6)).detach()
    assert gaitzoo.distance(embeddings, embeddings).max() > 0.05


def test_a_format_1_stem_of_two_layers_keeps_its_strides(tmp_path):
    model = tiny(stem=(4, 8), stem_strides=(1, 1))
    config = gaitzoo.save_model(model, tmp_path) / "config.json"
    stored = json.loads(config.read_text())
    stored["config"]["stem_strides"] = None
    config.write_text(json.dumps(stored | {"format_version": 1}))
    assert gaitzoo.create_model(tmp_path)(clips()).equal(model(clips()))


def sillang_tokens(tokenizer, clip):
    """Equation 7, for ``[T, 64, 44]``."""
    body = (clip > 127).double()
    cross = torch.tensor([[[[0.0, 1, 0], [1, 1, 1], [0, 1, 0]]]]).double()
    contour = body * (F.conv2d(body[:, None], cross, padding=1)[:, 0] < 5)
    velocity = torch.cat([0 * contour[:1], contour[1:] * (1 - contour[:-1])])
    weighted = [contour * tokenizer.coefficients[0], velocity * tokenizer.coefficients[1]]
    return two_layers(tokenizer.expand, torch.cat([each.flatten(1) for each in weighted], 1))


def attention_fusion(fusion, visual, hidden):
    keys, values = linear(fusion.key_value, layer_norm(fusion.norm, hidden)).chunk(2, 1)
    heads = zip(*(x.chunk(4, 1) for x in (linear(fusion.query, visual), keys, values)), strict=True)
    found = [(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in heads]
    return visual + linear(fusion.projection, torch.cat(found, 1))


@pytest.mark.parametrize("fusion", ["channel", "token", "attention"])
@torch.no_grad()
def test_sillang_is_equations_7_and_8(fusion, language_model):
    model, clip = tiny("sillang_p3d_gait3d", language_model, fusion=fusion).double(), clips(1, 7)
    model.tokenizer.coefficients.uniform_(0.5, 2)
    tokens = sillang_tokens(model.tokenizer, clip[0, :, :, 10:54])
    hidden = model.language.model(inputs_embeds=tokens[None]).last_hidden_state[0]
    features = model.stages(clip[:, :, :, 10:54, None].double() / 255)[0].amax(0).flatten(1, 1)
    visual = features.mean(1) + features.amax(1)
    if fusion == "attention":
        fused = attention_fusion(model.fusion, visual, hidden)
    else:
        text = two_layers(model.fusion.adapter.mlp, 32**0.5 * hidden[-1] / hidden[-1].norm())
        joined = (visual, text.view(16, 4)) if fusion == "channel" else (visual, text[None])
        fused = torch.cat(joined, int(fusion == "channel"))
    expected = by_part(fused, model.head.fc.weight)
    assert_near(model(clip)[0], expected, 1e-6)
    assert_near(model(torch.cat([clip, clips(1, 3, seed=4)], 1), [7])[0], expected, 1e-6)
