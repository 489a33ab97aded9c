"""The distance between part embeddings."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

_BLOCK = 1024
# A square this small, relative to the squared norms, has lost most digits to cancellation.
_CANCELLED = 1e-3


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    """Keep the body's products in their inputs' precision, on this tensor's device."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if kind != "meta" else nullcontext()


@torch.no_grad()
def distance(probes: Tensor, gallery: Tensor) -> Tensor:
    """Return the Euclidean distance of each part, averaged over parts.

    Args:
        probes: ``[N, P, D]``.
        gallery: ``[M, P, D]``.

    Returns:
        ``[N, M]``, without gradients. Equal embeddings are exactly 0 apart.
    """
    probes, gallery = torch.as_tensor(probes), torch.as_tensor(gallery)
    if probes.ndim != 3 or probes.shape[1:] != gallery.shape[1:]:
        raise ValueError(
            "expected embeddings [N, P, D] and [M, P, D] from one model, "
            f"got {list(probes.shape)} and {list(gallery.shape)}"
        )
    dtype = torch.promote_types(probes.dtype, torch.float32)
    distances = probes.new_zeros(len(probes), len(gallery), dtype=dtype)
    with without_autocast(probes):
        for some_probes, rows in zip(probes.split(_BLOCK), distances.split(_BLOCK), strict=True):
            for some_gallery, block in zip(
                gallery.split(_BLOCK), rows.split(_BLOCK, 1), strict=True
            ):
                for x, y in zip(some_probes.unbind(1), some_gallery.unbind(1), strict=True):
                    block += _euclidean(x.to(block), y.to(block))
    return distances.div_(probes.shape[1])


def _euclidean(x: Tensor, y: Tensor) -> Tensor:
    """``[N, D]``, ``[M, D]`` -> ``[N, M]`` by one matrix product, near pairs redone directly."""
    if not len(x) or not len(y):
        return x.new_zeros(len(x), len(y))
    centre = y.mean(0).nan_to_num_(0, 0, 0)
    x, y = x - centre, y - centre
    if x.device.type not in ("cpu", "mps"):  # Finding the near pairs would wait for the device.
        distances = torch.cdist(x.double(), y.double()).to(x.dtype)
        return distances * (distances > 1e-6 * x.norm(dim=1, keepdim=True))
    distances = torch.cdist(x, y)
    near = distances.amin(1) < _CANCELLED**0.5 * x.norm(dim=1)
    if near.any():
        rows = near.nonzero()[:, 0]
        distances[rows] = _exact_where_near(x[rows], y, distances[rows])
    return distances


def _exact_where_near(x: Tensor, y: Tensor, distances: Tensor) -> Tensor:
    pairs = (distances < _CANCELLED**0.5 * x.norm(dim=1, keepdim=True)).nonzero()
    for some in pairs.split(4 * _BLOCK):
        rows, columns = some.unbind(1)
        distances[rows, columns] = (x[rows] - y[columns]).norm(dim=1)
    return distances
