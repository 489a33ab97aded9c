"""Muon (Jordan et al., 2024). torch's and timm's always use bfloat16, which many CPUs lack."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.92


class Muon(torch.optim.AdamW):
    """Momentum made orthogonal for the groups marked ``orthogonal``, and AdamW for the rest."""

    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, lr, betas=(0.9, 0.98))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        try:
            self.param_groups = [group for group in groups if not group["orthogonal"]]
            super().step()
        finally:
            self.param_groups = groups
        for group in (group for group in groups if group["orthogonal"]):
            by_shape = defaultdict(list)  # A GPU takes many small matrices in the time of one.
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Any], lr: float, decay: float) -> None:
        for weight in (weight for weight in weights if not self.state[weight]):
            # AdamW expects a step count when it loads any state.
            self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        ahead = torch.stack(gradients).lerp_(torch.stack(momenta), _MOMENTUM)
        updates = orthogonal(ahead.flatten(2)).to(ahead)
        size = 0.2 * max(updates.shape[1:]) ** 0.5  # About that of AdamW's updates.
        torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_sub_(weights, updates.reshape(ahead.shape).unbind(), alpha=lr * size)


def orthogonal(matrices: Tensor) -> Tensor:
    """Bring all singular values of ``[N, rows, columns]`` near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
