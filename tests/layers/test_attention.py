"""Window attention and the long-range mixer against slow references that loop over every pair."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from gaitzoo import layers
from tests.helpers import scramble


def rotation(place, width):
    """RoPE3D at one place as an explicit matrix."""
    turns = []
    for coordinate, pair in itertools.product(place, range(width // 6)):
        angle = coordinate * 100 ** (-pair / (width // 6))
        turn = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        turns.append(torch.tensor(turn, dtype=torch.float64))
    return torch.block_diag(*turns)


def all_pairs(layer, clip, shifted):
    """Attention over every token of one clip [T, H, W, C], masked to those in the same window."""
    places = list(itertools.product(*map(range, clip.shape[:3])))
    q, k, v = layer.qkv(clip.flatten(0, 2)).view(len(places), 3, layer.heads, -1).unbind(1)
    turns = torch.stack([rotation(place, q.shape[-1]) for place in places])
    q, k = (torch.einsum("nij,nhj->nhi", turns, F.normalize(each, dim=-1)) for each in (q, k))

    window, places = torch.tensor(layer.window), torch.tensor(places)
    cells = (places - window // 2 * shifted) // window
    together = (cells[:, None] == cells).all(-1)
    offsets = (places[:, None] - places + window - 1) * together[..., None]
    bias = layer.relative_bias.table.view(*(2 * window - 1), -1)[offsets.unbind(-1)]
    logits = torch.einsum("nhd,mhd->nmh", q, k) * layer.temperature + bias
    weights = logits.masked_fill(~together[..., None], -torch.inf).softmax(1)
    mixed = torch.einsum("nmh,mhd->nhd", weights, v).flatten(1)
    return layer.projection(mixed).view(*clip.shape[:3], -1)


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    probe = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, probe), torch.autograd.grad(expected, inputs, probe)
    )


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("frames", range(1, 14))
def test_window_attention_matches_all_pairs(frames, shifted):
    layer = scramble(
        layers.CosineWindowAttention(10, heads=2, out_dim=24, shifted=shifted)
    ).double()
    x = torch.randn(1, frames, 8, 4, 10, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradients(
        layer(x)[0], all_pairs(layer, x[0], shifted), [x, *layer.parameters()]
    )


@given(
    window=st.tuples(*[st.integers(1, 4)] * 3),
    grid=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    shifted=st.booleans(),
)
def test_any_window_grid_and_padding(window, grid, lengths, shifted):
    layer = scramble(
        layers.CosineWindowAttention(6, heads=1, window=window, shifted=shifted)
    ).double()
    x = torch.randn(len(lengths), max(lengths), *grid, 6, dtype=torch.float64)
    batched = layer(x, layers.lengths_to_mask(torch.tensor(lengths), max(lengths)))
    assert batched.isfinite().all()
    for clip, result, length in zip(x, batched, lengths, strict=True):
        torch.testing.assert_close(result[:length], all_pairs(layer, clip[:length], shifted))


def test_widening_block_is_pre_norm_with_a_linear_shortcut():
    block = scramble(layers.CosineWindowBlock(12, heads=4, out_dim=24, shifted=True)).double()
    x = torch.randn(1, 5, 4, 4, 12, dtype=torch.float64)
    middle = x[0] @ block.shortcut.weight.T + all_pairs(block.attention, block.norm1(x[0]), True)
    assert block.mlp[0].out_features == 48
    torch.testing.assert_close(block(x)[0], middle + block.mlp(block.norm2(middle)))


def test_stochastic_depth_drops_whole_clips_in_training_only():
    block = scramble(layers.CosineWindowBlock(6, heads=1, drop_path=0.5))
    x = torch.randn(1, 1, 2, 2, 6).expand(200, -1, -1, -1, -1)
    untouched = (block(x) == x).flatten(1).all(1).float().mean()
    assert 0.15 < untouched < 0.35
    assert not (block.eval()(x) == x).any()


def test_long_range_mixer_matches_loops():
    mixer = scramble(layers.LongRangeMixer(8, parts=2, heads=2, class_tokens=3)).double()
    x = torch.randn(1, 7, 4, 3, 8, dtype=torch.float64, requires_grad=True)
    expected = []
    for part, strip in enumerate(x[0].chunk(2, 1)):
        series = strip.mean((1, 2)) + strip.amax((1, 2))
        keys, values = (
            (series @ layer.weight[part]).chunk(2, 1) for layer in (mixer.key, mixer.value)
        )
        outputs = []
        for token in mixer.class_tokens[:, part]:
            heads = [
                (temperature * F.cosine_similarity(query[None], key)).softmax(0) @ value
                for query, key, value, temperature in zip(
                    token, keys, values, mixer.temperature, strict=True
                )
            ]
            outputs.append(torch.cat(heads) @ mixer.projection.weight[part])
        expected.append(torch.stack(outputs).amax(0))
    assert_same_with_gradients(mixer(x)[0], torch.stack(expected), [x, *mixer.parameters()])


def test_sizes_that_do_not_divide_are_named():
    with pytest.raises(ValueError, match="divisible by 6, got 8"):
        layers.CosineWindowAttention(16, heads=2)
    with pytest.raises(ValueError, match="10 channels do not divide among 3"):
        layers.WindowAttention(10, heads=3)
