from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from gaitzoo.data import Augment, FrameSampler, GaitDataset, PKSampler, pad_clips
from gaitzoo.data.augment import warp
from tests.helpers import clips

NOTHING = {"perspective": 0, "flip": 0, "rotate": 0}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.integers(1, 9), st.integers(1, 5))
def test_pk_batches(counts, people, each):
    labels = [person for person, count in enumerate(counts) for _ in range(count)]
    for batch in PKSampler(labels, people=people, clips=each, steps=3):
        drawn = Counter(labels[index] for index in batch)
        assert list(drawn.values()) == [each] * min(people, len(counts))
        for person in drawn:
            assert (
                counts[person] < each
                or len({index for index in batch if labels[index] == person}) == each
            )


def test_batches_depend_only_on_seed_and_step_and_ranks_share_them(caplog):
    def sampler(**options):
        return PKSampler(list(range(20)) * 3, people=32, clips=2, steps=4, **options)

    first = sampler()
    assert "only 20 people, so a batch has 20 in place of 32" in caplog.text
    whole = list(first)
    assert list(first) == list(sampler(start=4)) != whole != list(sampler(seed=1))
    assert list(sampler(rank=1, world_size=2)) == [batch[1::2] for batch in whole]
    with pytest.raises(ValueError, match="does not divide among 3"):
        sampler(world_size=3)


@given(st.integers(1, 50), st.integers(1, 30), st.integers(0, 5), st.integers(0, 99))
def test_frame_samplers(available, frames, skip, seed):
    random = np.random.default_rng(seed)
    ordered = FrameSampler(frames, skip=skip)(available, random)
    unordered = FrameSampler(frames, ordered=False)(available, random)
    assert len(ordered) == len(unordered) == frames
    assert {*ordered, *unordered} <= set(range(available))
    assert available < frames or len(set(unordered)) == frames
    if available >= frames + skip:
        assert (np.diff(ordered) > 0).all()
        assert ordered[-1] - ordered[0] < frames + skip
    elif not skip:
        assert ((np.diff(ordered) - 1) % available == 0).all()


def test_frame_ranges_and_windows_reach_both_ends():
    random = np.random.default_rng(0)
    assert {len(FrameSampler((2, 4))(9, random)) for _ in range(50)} == {2, 3, 4}
    assert {FrameSampler(3)(5, random)[0] for _ in range(50)} == {0, 1, 2}


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(people):
    def load(**options):
        dataset = GaitDataset(people, frames=FrameSampler((2, 6), ordered=False))
        sampler = PKSampler(dataset.labels, people=2, clips=2, steps=3)
        return list(DataLoader(dataset, batch_sampler=sampler, collate_fn=pad_clips, **options))

    torch.testing.assert_close(load(num_workers=1, multiprocessing_context="spawn"), load())


def test_warp_matches_opencv():
    x = clips(1, 2)[..., 10:54] / 255
    matrix = np.array([[0.9, 0.1, 2], [-0.1, 1.1, -3], [0.001, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = [cv2.warpPerspective(frame, matrix, (44, 64), flags=flags) for frame in x[0].numpy()]
    np.testing.assert_allclose(warp(x, [matrix])[0], expected, atol=0.03)


@pytest.mark.parametrize("kind", ["perspective", "flip", "rotate", "erase"])
def test_one_draw_a_clip_at_the_stated_rate(kind):
    x = torch.rand(1, 1, 64, 64).expand(200, 2, -1, -1)
    augment = Augment(**NOTHING | {kind: 0.3}, width=44)
    result = augment(x, range(200))
    changed = (result != x[..., 10:54]).flatten(1).any(1)
    assert 0.2 < changed.float().mean() < 0.4
    assert torch.equal(result[:, 0], result[:, 1])
    assert torch.equal(augment(x[100:], range(100, 200)), result[100:])
    if kind == "flip":
        assert torch.equal(result[changed], x[changed][..., 10:54].flip(3))
    if kind == "erase":
        erased = (result[changed] == 0).float().mean((1, 2, 3))
        assert 0.04 < erased.min() < erased.max() < 0.22


@pytest.mark.parametrize(("swapped", "row", "column"), [(False, 32, 22), (True, 22, 32)])
def test_the_pivot_stays_put(swapped, row, column):
    x = torch.zeros(8, 1, 64, 44)
    x[..., row, column] = 1
    assert (
        Augment(**NOTHING | {"rotate": 1}, swapped_pivot=swapped)(x)[..., row, column].min() > 0.999
    )
