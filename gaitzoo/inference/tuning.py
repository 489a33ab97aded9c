"""Rewriting a model's layers for inference. The model itself is never touched."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gaitzoo.layers import BatchNorm, Conv
from gaitzoo.layers.cpu import winograd
from gaitzoo.layers.cpu.memory import empty
from gaitzoo.layers.cpu.winograd_transforms import TILE
from gaitzoo.zoo.tensors import fingerprint

M = TypeVar("M", bound=nn.Module)
Method = Literal["winograd", "winograd_in_time", "onednn", "default"]

#: Winograd's filters are 2 to 8 times the weights. Early layers, which gain most, are served first.
_FILTER_BYTES = 176 * 2**20


def tune(model: M, *, exporting: bool = False) -> M:
    """Return an evaluation-mode twin that shares the model's tensors and runs faster.

    It is valid until the weights change. For ``exporting``, only BatchNorm is folded.
    """
    return twin(model, _Tuner(exporting).replace)  # type: ignore[return-value]


def twin(module: nn.Module, replace: Callable[[nn.Module], nn.Module | None]) -> nn.Module:
    """Copy a tree of modules, not its tensors, into evaluation mode, swapping some on the way."""
    if (replacement := replace(module)) is not None:
        return replacement
    copy = object.__new__(type(module))
    children = {
        name: None if child is None else twin(child, replace)
        for name, child in module._modules.items()
    }
    vars(copy).update(vars(module), training=False, _modules=children, _compiled_call_impl=None)
    return copy


class FoldedConv(Conv):
    """A ``Conv`` with BatchNorm folded into its weights, which are laid out for ``method``."""

    def __init__(self, conv: Conv, method: Method) -> None:
        nn.Module.__init__(self)
        self.kernel, self.stride, self.padding = conv.kernel, conv.stride, conv.padding
        self.activation, self.reach, self.norm = conv.activation, conv.reach, None
        self.unfolded, (self.scale, bias) = conv.weight.detach(), _scale_and_bias(conv)
        weight = self.unfolded * self.scale
        self.method, self.out_channels = method, len(weight)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        if method == "winograd":
            self.filters = winograd.transform_filters(weight)
        elif method == "winograd_in_time":
            self.kernels = winograd.transform_time(weight)
        else:
            if weight.is_cuda or method == "onednn":
                weight = weight.clone(memory_format=torch.channels_last_3d)
            self.weight = nn.Parameter(weight, requires_grad=False)

    def convolve(self, x: Tensor, *, pad_time: bool = True) -> Tensor:
        if self.method == "default":
            return super().convolve(x, pad_time=pad_time)
        padding = (self.padding[0] * pad_time, *self.padding[1:])
        if self.method == "onednn":
            return self._onednn(x, self.weight, padding)
        if self.kernel[1] > 1 and x.shape[2] < TILE and torch.backends.mkldnn.is_available():
            # Tiles would be half empty.
            return self._onednn(x, self.unfolded * self.scale, padding)
        axes = zip(x.shape[1:4], padding, self.kernel, self.stride, strict=True)
        size = ((length + 2 * pad - kernel) // stride + 1 for length, pad, kernel, stride in axes)
        out = empty(x, (len(x), *size, self.out_channels))
        if self.method == "winograd":
            return winograd.apply_filters(x, self.filters, self.bias, out)
        return winograd.apply_along_time(x, self.kernels, self.bias, self.stride[1:], out)

    def _onednn(self, x: Tensor, weight: Tensor, padding: tuple[int, ...]) -> Tensor:
        """For a single clip, torch's own dispatch often picks a fallback several times slower."""
        x = x.movedim(-1, 1)
        return torch.mkldnn_convolution(
            x, weight, self.bias, padding, self.stride, (1, 1, 1), 1
        ).movedim(1, -1)

    def extra_repr(self) -> str:
        return f"{self.kernel}, {self.stride}, {self.activation}"


#: Each convolution's last folding, under a hash of its tensors: counters miss writes to ``.data``.
_FOLDED: WeakKeyDictionary[Conv, tuple[object, FoldedConv]] = WeakKeyDictionary()


class _Tuner:
    def __init__(self, exporting: bool) -> None:
        self.exporting, self.filter_bytes = exporting, _FILTER_BYTES

    @torch.no_grad()
    def replace(self, module: nn.Module) -> nn.Module | None:
        if type(module) is not Conv or module._forward_hooks or module._forward_pre_hooks:
            return None
        folded = twin(self._fold(module), lambda _: None)
        if module.norm is not None and not _foldable(module):
            folded.norm = twin(module.norm, self.replace)
        return folded

    def _fold(self, conv: Conv) -> FoldedConv:
        if (method := self._choose(conv)) == "default":
            return FoldedConv(conv, method)
        batch = _foldable(conv)
        key = (method, conv.activation, batch and batch.eps, fingerprint(conv.state_dict()))
        if conv not in _FOLDED or _FOLDED[conv][0] != key:
            _FOLDED[conv] = key, FoldedConv(conv, method)
        return _FOLDED[conv][1]

    def _choose(self, conv: Conv) -> Method:
        weight = conv.weight
        plain_float32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self.exporting or not weight.is_cpu or not plain_float32:
            return "default"
        full = weight.nbytes * 2 ** conv.kernel.count(3)
        if conv.suits_winograd() and full <= self.filter_bytes:
            self.filter_bytes -= full
            return "winograd"
        if conv.kernel == (3, 3, 3) and conv.padding == (1, 1, 1) and min(weight.shape[:2]) >= 32:
            return "winograd_in_time"
        return "onednn" if torch.backends.mkldnn.is_available() else "default"


def _foldable(conv: Conv) -> Any:
    """Return the convolution's BatchNorm, if that is all of its norm."""
    plain = type(conv.norm) is BatchNorm and conv.norm.batch.running_var is not None
    return conv.norm.batch if plain else None  # type: ignore[union-attr]


def _scale_and_bias(conv: Conv) -> tuple[Tensor | float, Tensor | None]:
    """Return what folding multiplies the weights by, and the bias that it leaves."""
    bias = None if conv.bias is None else conv.bias.detach().clone()
    if not (batch := _foldable(conv)):
        return 1.0, bias
    scale = batch.weight * (batch.running_var + batch.eps).rsqrt()
    shift = batch.bias + ((0 if bias is None else bias) - batch.running_mean) * scale
    return scale.view(-1, 1, 1, 1, 1), shift
