import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gaitzoo import layers
from tests.helpers import assert_near, scramble

KERNELS = [(1, 3, 3), (3, 1, 1), (3, 3, 3), (1, 1, 3), (3, 3, 1)]


def direct(x, weight, stride=1):
    padding = [size // 2 for size in weight.shape[2:]]
    return F.conv3d(x.double().movedim(-1, 1), weight.double(), None, stride, padding).movedim(
        1, -1
    )


@pytest.mark.parametrize("stride", [(1, 1, 1), (1, 2, 2)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_conv_is_conv3d_in_every_form(kernel, stride):
    conv = layers.Conv(128, 128, kernel=kernel, stride=stride, norm=None, bias=True)
    x = torch.randn(2, 5, 6, 4, 128)
    expected = direct(x, scramble(conv).weight, stride) + conv.bias
    shortcut = torch.randn(expected.shape)
    assert_near(conv(x, None, shortcut), (expected + shortcut).relu())


def test_group_batch_norm_takes_group_statistics_from_one_frame():
    norm = scramble(layers.GroupBatchNorm(8, groups=2))
    x = torch.randn(2, 3, 4, 5, 8) * torch.rand(2, 3, 1, 1, 8).add(0.5) + torch.randn(2, 3, 1, 1, 8)

    def standard(values, axes):
        variance, mean = torch.var_mean(values, axes, correction=0, keepdim=True)
        return (values - mean) / (variance + 1e-5).sqrt()

    groups = torch.cat([standard(x[..., start : start + 2], (2, 3, 4)) for start in (0, 2)], -1)
    batch = standard(x[..., 4:], (0, 1, 2, 3))
    expected = [
        groups * norm.group.weight + norm.group.bias,
        batch * norm.batch.weight + norm.batch.bias,
    ]
    assert_near(norm(x), torch.cat(expected, -1))


def test_batch_norm_statistics_skip_padding():
    norm, reference = layers.BatchNorm(3), nn.BatchNorm1d(3)
    reference.load_state_dict(norm.batch.state_dict())
    x, mask = torch.randn(2, 4, 2, 2, 3), layers.lengths_to_mask(torch.tensor([4, 1]), 4)
    x[~mask] = 100
    assert_near(norm(x, mask)[mask].reshape(-1, 3), reference(x[mask].reshape(-1, 3)))
    assert_near(norm.batch.running_var, reference.running_var)


def test_group_norm_survives_conversion_to_sync_batch_norm():
    norm, x = scramble(layers.GroupBatchNorm(16)).eval(), torch.randn(1, 2, 3, 3, 16)
    expected = norm(x)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(norm)
    assert isinstance(converted.batch, nn.SyncBatchNorm)
    assert_near(converted(x), expected)


@pytest.mark.parametrize("stem", [(), (16,), (16, 32), (16, 32, 32), (16, 16, 32, 32)])
def test_every_stem_gives_the_same_grid_and_sees_every_pixel(stem):
    x = torch.rand(1, 2, 64, 48, 1, requires_grad=True)
    tokens = layers.PatchEmbed(6, stem=stem)(x)
    tokens.square().sum().backward()
    assert tokens.shape == (1, 2, 16, 12, 6)
    assert x.grad.count_nonzero() == x.numel()


def test_position_tables():
    x, flat, deep = (
        torch.zeros(2, 7, 2, 3, 4),
        layers.Global2D(4, grid=(2, 3)),
        layers.Global3D(4, grid=(2, 3), frames=5),
    )
    assert (flat(x) == flat.table).all()
    stretched = deep(x, layers.lengths_to_mask(torch.tensor([7, 3]), 7))
    for clip, length in zip(stretched, (7, 3), strict=True):
        expected = F.interpolate(
            deep.table.flatten(1).T[None], length, mode="linear", align_corners=True
        )
        assert_near(clip[:length].flatten(1), expected[0].T)


def test_ordinary_modules_sit_among_blocks_and_the_mask_follows_a_stride():
    class Counts(nn.Module):
        def forward(self, x, mask=None):
            self.lengths = mask.sum(1).tolist()
            return x

    thirds = layers.Stack(layers.Conv(2, 2, kernel=(3, 1, 1), stride=(3, 1, 1)))
    stack = layers.Stack(nn.Dropout(), thirds, nn.Linear(2, 3), Counts())
    y = stack(torch.randn(2, 9, 4, 4, 2), layers.lengths_to_mask(torch.tensor([9, 5]), 9))
    assert (y.shape, stack[-1].lengths) == ((2, 3, 4, 4, 3), [3, 1])


def test_blocks_compose_in_a_plain_sequential():
    network = nn.Sequential(
        layers.PatchEmbed(12, stem=(4,)),
        layers.Global2D(12),
        layers.CosineWindowBlock(12, heads=2),
        layers.P3DBlock(12, 16),
        layers.LongRangeMixer(16, parts=4, heads=2),
        layers.PartHead(16, parts=4, dim=5, neck=False),
    )
    embeddings = network(torch.rand(2, 3, 64, 48, 1))
    embeddings.square().sum().backward()
    assert embeddings.shape == (2, 4, 5)
    assert all(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_clip_of_one_frame(dtype):
    conv, x = (
        layers.Conv(1, 16, kernel=(3, 3, 3), norm=None, activation=None),
        torch.rand(2, 1, 64, 48, 1),
    )
    expected = F.conv3d(x.movedim(-1, 1), conv.weight, conv.bias, padding=1).movedim(1, -1)
    assert_near(conv.to(dtype)(x.to(dtype)).float(), expected, 0.02)
