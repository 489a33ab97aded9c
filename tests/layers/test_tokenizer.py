import itertools

import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from

from gaitzoo.layers import ContourVelocityTokenizer, silhouette_maps
from tests.helpers import assert_near, clips


@given(
    arrays(
        "uint8",
        array_shapes(min_dims=3, max_dims=3, max_side=6),
        elements=sampled_from([0, 127, 128, 255, 255]),
    )
)
def test_maps_match_a_per_pixel_reference(clip):
    frames, height, width = clip.shape

    def body(t, y, x):
        return 0 <= y < height and 0 <= x < width and clip[t, y, x] > 127

    def contour(t, y, x):
        neighbours = [(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]
        return body(t, y, x) and not all(body(t, *place) for place in neighbours)

    maps = silhouette_maps(torch.from_numpy(clip))
    for t, y, x in itertools.product(range(frames), range(height), range(width)):
        velocity = t > 0 and contour(t, y, x) and not contour(t - 1, y, x)
        assert maps[t, :, y, x].tolist() == [body(t, y, x), contour(t, y, x), velocity]


def test_fit_streams_and_caps():
    tokenizer, walks = ContourVelocityTokenizer(8), [clips(1, 9)[0], clips(1, 4, seed=3)[0]]
    assert not tokenizer.fitted
    tokenizer.fit(iter(walks), cap=5)
    rates = torch.cat([silhouette_maps(walk[..., 10:54]) for walk in walks]).float().mean(0)
    fired = rates[1:] > 0
    assert tokenizer.fitted
    assert_near(tokenizer.coefficients[fired], (rates[1].mean() / rates[1:][fired]).clamp(max=5))
    assert (tokenizer.coefficients[~fired] == 5).all()
    assert {"coefficients", "fitted"} <= tokenizer.state_dict().keys()


def test_fit_refuses_blank_clips():
    with pytest.raises(ValueError, match="no silhouettes"):
        ContourVelocityTokenizer(8).fit([torch.zeros(3, 64, 44)])


@pytest.mark.parametrize(
    ("options", "tokens"),
    [({}, 5632), ({"velocity": False}, 2816), ({"vocabulary": (32, 22)}, 1408)],
)
def test_vocabulary_sizes(options, tokens):
    tokenizer = ContourVelocityTokenizer(8, **options)
    assert tokenizer.coefficients.numel() == tokens
    assert tokenizer(clips()).shape == (2, 6, 8)
