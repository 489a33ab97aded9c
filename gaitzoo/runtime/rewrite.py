"""Building a model's faster twin. The model itself is never touched."""

from typing import Any

import torch
from torch import nn

from gaitzoo import layers
from gaitzoo.models.swingait import SwinAttention
from gaitzoo.runtime import attention, gpu, twins
from gaitzoo.runtime.known import Known
from gaitzoo.runtime.reach import reach_of
from gaitzoo.runtime.twins import Target


class Rewriter:
    """``rewriter(module)`` is its twin in evaluation mode, valid until its weights change.

    A known module is copied, without its tensors, and given its children's twins. One that is
    known throughout may also get a faster type. Any other is used as it is, children and all.
    """

    def __init__(self, target: Target, known: Known | None = None) -> None:
        self.target, self.known = target, known or Known()
        self._twins: dict[nn.Module, nn.Module] = {}

    @torch.no_grad()
    def __call__(self, module: nn.Module) -> Any:
        if not self.known(module):
            return module
        if module not in self._twins:
            faster = self._faster_type(module) if self.known.throughout(module) else None
            children = {name: self(c) for name, c in module._modules.items() if c is not None}
            twin = self._twins[module] = copy_with(module, children, faster)
            if faster:
                twin.prepare(self.target)
        return self._twins[module]

    def _faster_type(self, module: Any) -> type | None:
        cls, on_cpu = type(module), self.target.device.type == "cpu"
        if cls is layers.Conv:
            return twins.FoldedConv
        if self.target.exporting:
            return twins.SummedGroupNorm if cls is nn.GroupNorm and module.affine else None
        if cls is nn.GroupNorm and not on_cpu:
            return gpu.HalfGroupNorm
        if cls in (layers.WindowBlock, layers.CosineWindowBlock) and on_cpu:
            return attention.FusedWindowBlock if self._is_usual(module) else None
        if cls is layers.GlobalLocalMixer and on_cpu:
            return twins.ChunkedMixer if _mixes_no_pixels(module) else None
        faster = {nn.Linear: twins.FastLinear, layers.DotProductAttention: attention.FusedAttention}
        return faster.get(cls)

    def _is_usual(self, block: Any) -> bool:
        """Say whether a block's parts are of the kinds that ``FusedWindowBlock`` spells out."""
        mixer = block.attention
        cosine = type(mixer) is layers.CosineWindowAttention and type(mixer.rope) is layers.RoPE3D
        tokenwise = [block.norm1, block.norm2, block.shortcut, block.mlp]
        return (
            (cosine or type(mixer) in (layers.WindowAttention, SwinAttention))
            and (not cosine or mixer.temperature.dtype in (torch.float32, torch.float64))
            and type(mixer.qkv) is type(mixer.projection) is nn.Linear
            and type(block.norm1) is nn.LayerNorm
            and all(_acts_on_tokens(part) for part in tokenwise)
        )


def copy_with(module: nn.Module, children: dict[str, nn.Module], cls: type | None = None) -> Any:
    """Copy a module, sharing its tensors, with some children replaced and in evaluation mode."""
    twin: Any = object.__new__(cls or type(module))
    vars(twin).update(vars(module), training=False, _compiled_call_impl=None)
    twin._modules = module._modules | children
    return twin


def _acts_on_tokens(module: nn.Module) -> bool:
    torch_only = all(type(part).__module__.startswith("torch.") for part in module.modules())
    return torch_only and reach_of(module) == layers.Reach()


def _mixes_no_pixels(mixer: nn.Module) -> bool:
    spatial = (layers.GroupBatchNorm, layers.PerFrame, layers.WindowAttention, layers.Global2D)
    return not any(
        part.kernel[1:] != (1, 1) if isinstance(part, layers.Conv) else isinstance(part, spatial)
        for part in mixer.modules()
    )
