"""Faster stand-ins for attention."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitzoo import layers
from gaitzoo.layers.attention import hiding
from gaitzoo.runtime.twins import CACHED_VALUES, Target


class FusedAttention(layers.DotProductAttention):
    """The same by one kernel, which never holds the attention weights."""

    def prepare(self, target: Target) -> None:
        pass

    def forward(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        *batch, _, heads, width = q.shape
        # A bias that all clips share stays shared if their windows count as more heads.
        shared = bias is not None and bias.ndim == 5 and len(bias) == 1 < len(q)
        q, k, v = (
            each.transpose(-3, -2).flatten(*((1, 2) if shared else (0, -4))) for each in (q, k, v)
        )
        if bias is not None:
            leading = (1, batch[1]) if shared else batch
            bias = bias.expand(*leading, heads if shared else -1, -1, -1)
            bias = bias.flatten(*((1, 2) if shared else (0, -4)))
        mixed = fused_attention(q, k, v, bias, scale).reshape(*batch, heads, -1, width)
        return mixed.transpose(-3, -2).flatten(-2)


def fused_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """``scaled_dot_product_attention`` for ``[N, heads, tokens, width]`` of any width."""
    width = v.shape[-1]
    # GaT's temperature of 64 would magnify bfloat16's rounding of the logits.
    dtype = torch.float32 if v.dtype == torch.bfloat16 else v.dtype
    q, k, v = (each.to(dtype) for each in (q, k, v))
    if v.is_cuda and width % 8:  # The fused kernels need widths in multiples of 8.
        q, k, v = (F.pad(each, (0, -width % 8)) for each in (q, k, v))
    with torch.autocast(v.device.type, enabled=False):
        bias = None if bias is None else bias.to(dtype)
        return F.scaled_dot_product_attention(q, k, v, bias, scale=scale)[..., :width]


class _Layout(NamedTuple):
    """``Windows`` for one unpadded clip. ``source`` is None where the tokens are in order."""

    source: Tensor | None
    target: Tensor
    hiding: Tensor | None
    keep: Tensor | None


class FusedWindowBlock(layers.WindowBlock):
    """The whole block on a few windows at a time, with all that is constant worked out once."""

    def prepare(self, target: Target) -> None:
        attention: Any = self.attention
        self.bias = None if attention.relative_bias is None else attention.relative_bias()[None]
        self.turns = None
        if isinstance(attention, layers.CosineWindowAttention):
            # RoPE and the temperature as one complex factor, [tokens, (q, k), heads, pairs].
            temperature = attention.temperature.detach()
            lengths = torch.stack([temperature, torch.ones_like(temperature)])[..., None]
            rope: Any = attention.rope
            angles = rope.angles(temperature.dtype, temperature.device)[:, None]
            self.turns = lengths * torch.polar(torch.ones_like(angles), angles)
        self.layout = lru_cache(maxsize=16)(lambda *size: _layout(attention, size))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None or len(x) > 1:
            return super().forward(x, mask)
        layout, rows = self.layout(*x.shape[1:4]), x.reshape(-1, x.shape[-1])
        tokens = rows if layout.source is None else rows.index_select(0, layout.source)
        tokens = tokens.view(-1, math.prod(self.attention.window), x.shape[-1])
        steps = math.ceil(tokens.shape[:2].numel() * self.attention.out_dim / CACHED_VALUES)
        step, results = math.ceil(len(tokens) / steps), []
        for start in range(0, len(tokens), step):
            some = [None if t is None else t[start : start + step] for t in (tokens, *layout[2:])]
            results.append(self._mix(*some))  # type: ignore[arg-type]
        rows = (results[0] if len(results) == 1 else torch.cat(results)).flatten(0, 1)
        rows = rows if layout.source is None else rows.index_select(0, layout.target)
        return rows.view(*x.shape[:4], -1)

    def _mix(self, x: Tensor, hidden: Tensor | None, keep: Tensor | None) -> Tensor:
        """``[windows, tokens, dim]`` -> ``[windows, tokens, out_dim]``."""
        attention, normal = self.attention, self.norm1(x)
        qkv = attention.qkv(normal if keep is None else normal.mul_(keep))
        qkv = qkv.to(torch.promote_types(qkv.dtype, torch.float32))
        qkv = qkv.unflatten(-1, (3, attention.heads, -1))
        if self.turns is not None:
            qk = qkv[:, :, :2]
            qk.div_(torch.linalg.vector_norm(qk, dim=-1, keepdim=True).clamp_(min=1e-12))
            torch.view_as_complex(qk.unflatten(-1, (-1, 2))).mul_(self.turns)
        bias = hidden if self.bias is None else self.bias if hidden is None else hidden + self.bias
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        mixed = fused_attention(q, k, v, bias, attention.scale).transpose(1, 2).flatten(2)
        x = self.shortcut(x) + attention.projection(mixed)
        return x.add_(self.mlp(self.norm2(x)))


def _layout(attention: layers.WindowAttention, size: tuple[int, ...]) -> _Layout:
    windows = attention.partition(torch.empty(1, *size, 0), torch.tensor(size[:1]))
    source, visible = windows.source.flatten(), windows.attention_mask()[0]
    in_order = torch.equal(source, torch.arange(math.prod(size)))
    return _Layout(
        None if in_order else source,
        windows.target,
        None if visible.all() else hiding(visible),
        ~windows.blank[0] if windows.blank is not None and windows.blank.any() else None,
    )
