"""Rewriting a model's layers for inference. The model itself is never touched."""

import copy
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gaitzoo.layers import BatchNorm, Block, Conv, GlobalLocalMixer, winograd
from gaitzoo.zoo.tensors import fingerprint

M = TypeVar("M", bound=nn.Module)

#: Winograd's filters are 2 to 8 times the weights. Early layers, which gain most, are served first.
_FILTER_BYTES = 176 * 2**20


def tune(model: M, *, exporting: bool = False) -> M:
    """Return an evaluation-mode twin that shares the model's tensors and runs faster.

    It is valid until the weights change. For ``exporting``, only BatchNorm is folded.
    """
    return _Tuner(exporting).rewrite(model)  # type: ignore[return-value]


class FoldedConv(Conv):
    """A ``Conv`` with BatchNorm folded into its weights and, where it pays, Winograd's filters."""

    def __init__(self, conv: Conv, *, use_winograd: bool) -> None:
        nn.Module.__init__(self)
        self.kernel, self.stride, self.padding = conv.kernel, conv.stride, conv.padding
        self.activation, self.reach, self.norm = conv.activation, conv.reach, None
        weight: Tensor = conv.weight.detach()
        bias: Tensor | None = None if conv.bias is None else conv.bias.detach().clone()
        if batch := _foldable(conv):
            scale = batch.weight * (batch.running_var + batch.eps).rsqrt()
            shift = batch.bias - batch.running_mean * scale
            weight, bias = (
                weight * scale.view(-1, 1, 1, 1, 1),
                shift if bias is None else shift + bias * scale,
            )
        self.filters = winograd.transform_filters(weight) if use_winograd else None
        weight = (
            conv.weight.detach()
            if use_winograd
            else weight.clone(memory_format=torch.channels_last_3d)
        )
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)

    def convolve(self, x: Tensor) -> Tensor:
        if self.filters is None:
            return super().convolve(x)
        return winograd.apply_filters(x, self.filters, self.bias)


class RowByRow(Block):
    """Runs a block whose pixels do not interact on a few rows at a time, to bound its memory."""

    _VALUES = 2**20

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        rows = max(self._VALUES // x[:, :, 0].numel(), 1)
        out = torch.empty_like(x)
        for some, target in zip(x.split(rows, 2), out.split(rows, 2), strict=True):
            target.copy_(self.block(some.contiguous(), mask))
        return out


#: Each convolution's last folding, under a hash of its tensors: counters miss writes to ``.data``.
_FOLDED: WeakKeyDictionary[Conv, tuple[object, FoldedConv]] = WeakKeyDictionary()


class _Tuner:
    def __init__(self, exporting: bool) -> None:
        self.exporting, self.filter_bytes = exporting, _FILTER_BYTES

    @torch.no_grad()
    def rewrite(self, module: nn.Module) -> nn.Module:
        if type(module) is Conv and not (module._forward_hooks or module._forward_pre_hooks):
            folded = copy.copy(self._fold(module))
            folded._modules = {}
            if module.norm is not None and not _foldable(module):
                folded.norm = self.rewrite(module.norm)  # type: ignore[assignment]
            return folded.eval()
        twin = object.__new__(type(module))
        children = {
            name: None if child is None else self.rewrite(child)
            for name, child in module._modules.items()
        }
        vars(twin).update(vars(module), training=False, _modules=children, _compiled_call_impl=None)
        on_cpu = isinstance(module, GlobalLocalMixer) and module.linear.weight.is_cpu
        return RowByRow(twin).eval() if on_cpu and not self.exporting else twin

    def _fold(self, conv: Conv) -> FoldedConv:
        if self.exporting or not conv.weight.is_cpu:
            return FoldedConv(conv, use_winograd=False)
        size = conv.weight.nbytes * 2 ** conv.kernel.count(3)
        use_winograd = conv.suits_winograd() and size <= self.filter_bytes
        self.filter_bytes -= size * use_winograd
        batch = _foldable(conv)
        key = (use_winograd, conv.activation, batch and batch.eps, fingerprint(conv.state_dict()))
        if conv not in _FOLDED or _FOLDED[conv][0] != key:
            _FOLDED[conv] = key, FoldedConv(conv, use_winograd=use_winograd)
        return _FOLDED[conv][1]


def _foldable(conv: Conv) -> Any:
    """Return the convolution's BatchNorm, if that is all of its norm."""
    plain = type(conv.norm) is BatchNorm and conv.norm.batch.running_var is not None
    return conv.norm.batch if plain else None  # type: ignore[union-attr]
