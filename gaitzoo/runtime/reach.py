"""Each type's reach in time, derived from the children that a module holds now."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from torch import nn

from gaitzoo import layers
from gaitzoo.layers import Reach
from gaitzoo.models.gaitset import FramePath
from gaitzoo.models.stock import is_altered
from gaitzoo.models.swingait import SwinAttention
from gaitzoo.runtime.known import BATCH_NORMS, IMAGE_LAYERS, TOKEN_LAYERS, Known, children

#: Takes a module, and a function that gives the reach of its children.
_Rule = Callable[[Any, Callable[[nn.Module], Reach | None]], Reach | None]

_FRAME_BY_FRAME = Reach()
_USERS: dict[type, Callable[[Any], Reach | None]] = {}


def register_reach[M: nn.Module](cls: type[M], reach: Reach | Callable[[M], Reach | None]) -> None:
    """Say how far modules of exactly this type look along time, so that clips may be cut there.

    ``reach`` may be a function of the module, which can ask ``reach_of`` about its children.
    """
    _USERS[cls] = reach if callable(reach) else lambda _: reach


def reach_of(module: nn.Module, known: Known | None = None) -> Reach | None:
    """Return a module's reach in evaluation mode, or None if it must see the whole clip."""
    known = known or Known()
    if type(module) in _USERS:
        return None if any(map(is_altered, module.modules())) else _USERS[type(module)](module)
    if not known(module) or (rule := _RULES.get(type(module))) is None:
        return None
    return rule(module, lambda child: reach_of(child, known))


def _in_series(reaches: Iterable[Reach | None]) -> Reach | None:
    """Bound the reach of parts that run one after another or side by side."""
    mixing = [reach for reach in reaches if reach != _FRAME_BY_FRAME]
    if len(mixing) <= 1:
        return mixing[0] if mixing else _FRAME_BY_FRAME
    sliding = [reach.frames for reach in mixing if reach and reach == Reach(reach.frames)]
    return Reach(sum(sliding)) if len(sliding) == len(mixing) else None


def _of_children(module: nn.Module, reach: Callable[[nn.Module], Reach | None]) -> Reach | None:
    return _in_series(map(reach, children(module)))


def _conv(conv: layers.Conv, reach: Callable[[nn.Module], Reach | None]) -> Reach | None:
    kernel, stride, padding = conv.weight.shape[2], conv.stride[0], conv.padding[0]
    if stride == kernel and not padding:
        own = Reach(period=stride, stride=stride, shortest=stride)
    elif stride == 1 and kernel == 2 * padding + 1:
        own = Reach(padding)
    else:
        return None
    return _in_series([own, *map(reach, children(conv))])


def _of_images(module: nn.Module, _: object) -> Reach | None:
    """The reach of a block that shows its children a batch of single frames."""
    known = Known()

    def apart(layer: nn.Module) -> bool:
        if type(layer) in BATCH_NORMS:
            return layer.running_var is not None
        return type(layer) in IMAGE_LAYERS | TOKEN_LAYERS | {nn.Sequential}

    held = [layer for child in children(module) for layer in child.modules()]
    return _FRAME_BY_FRAME if all(known(layer) and apart(layer) for layer in held) else None


def _windows(attention: layers.WindowAttention, _: object) -> Reach | None:
    if not Known().throughout(attention):
        return None
    own = Reach(period=attention.window[0], phase=attention.shift[0])
    return replace(own, shortest=own.period + 1) if type(attention) is SwinAttention else own


def _always(reach: Reach) -> _Rule:
    return lambda module, _: reach if Known().throughout(module) else None


_RULES: dict[type, _Rule] = {
    **dict.fromkeys(
        [*TOKEN_LAYERS, layers.Global2D, layers.PartPool, layers.GeneralisedMeanPool],
        lambda module, _: _FRAME_BY_FRAME,
    ),
    nn.LayerNorm: lambda norm, _: _FRAME_BY_FRAME if len(norm.normalized_shape) == 1 else None,
    **dict.fromkeys([layers.PerFrame, layers.BatchNorm, layers.GroupBatchNorm], _of_images),
    **dict.fromkeys(
        [layers.WindowAttention, layers.CosineWindowAttention, SwinAttention], _windows
    ),
    **dict.fromkeys(
        [
            nn.Sequential,
            layers.Stack,
            layers.ConvStem,
            layers.PatchEmbed,
            FramePath,
            layers.PerToken,
            layers.ResidualBlock,
            layers.P3DBlock,
            layers.FocalConv,
            layers.GlobalLocalConv,
            layers.WindowBlock,
            layers.CosineWindowBlock,
        ],
        _of_children,
    ),
    layers.Conv: _conv,
    layers.MicroMotion: _always(Reach(frames=2)),
}
