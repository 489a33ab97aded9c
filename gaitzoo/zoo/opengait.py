"""Renaming the tensors of OpenGait's and GLGait's checkpoints."""

import re

import torch
from torch import Tensor

from gaitzoo.models import GaitGL, GaitModel, GaitPart, GaitSet, GLGait, SwinGait

Rules = list[tuple[str, str]]

_IGNORED = re.compile(r"^loss_aggregator\.|relative_position_index$")
_STAGE = r"^(stages\.\d+\.\d+)"

# Every rule that matches is applied, in order: the family's own, and then the shared ones.
_SHARED: Rules = [
    (r"^(FCs|Head0?)\.fc_bin", "head.fc.weight"),
    (r"^(BNNecks|Head1|bn_head)\.fc_bin", "head.classifier.weight"),
    (r"^(BNNecks|bn_head)\.bn1d", "head.neck"),
    (r"^Backbone\.forward_block\.|forward_block\.", ""),
    (r"^(layer0\.0|conv1\.conv)\.", "stages.0."),
    (r"^(layer0\.1|bn1)\.", "stages.0.norm.batch."),
    (r"^layer(\d)", r"stages.\1"),
    (rf"{_STAGE}\.downsample", r"\1.shortcut"),
    (rf"{_STAGE}\.shortcut3d", r"\1.temporal"),
    (rf"{_STAGE}\.sbn", r"\1.temporal.1"),
    (rf"{_STAGE}\.bn(\d)", r"\1.conv\2.1"),
    (r"(conv\d|shortcut|temporal|enter|leave)\.0\.", r"\1."),
    (r"(conv\d|shortcut|temporal|enter|leave)\.1\.", r"\1.norm.batch."),
]
_FAMILIES: dict[type[GaitModel], Rules] = {
    GLGait: [
        (r"^(Backbone.*)\.conv2\.", r"\1.temporal."),
        (r"^(Backbone.*)\.conv3\.", r"\1.conv2."),
        (r"\.conv11\.", ".mixer.enter."),
        (r"\.conv12\.", ".mixer.temporal."),
        (r"\.conv13\.", ".mixer.leave."),
        (r"^(Backbone.*)\.fc\.", r"\1.mixer.linear."),
        (r"basic_layers\.norm", "mixer.norm"),
        (r"basic_layers\.to_qkv", "mixer.attention.qkv"),
        (r"basic_layers\.to_out\.0", "mixer.attention.projection"),
    ],
    SwinGait: [
        (r"^transformer\.patch_embed\.proj", "stages.3.1"),
        (r"^transformer\.patch_embed\.norm", "stages.3.2.layer"),
        (r"^transformer\.layers\.0\.blocks", "stages.4"),
        (r"^transformer\.layers\.0\.downsample", "stages.5.layer"),
        (r"^transformer\.layers\.1\.blocks", "stages.6"),
        (r"^transformer\.norm", "stages.7.layer"),
        (r"attn\.relative_position_bias_table", "attention.relative_bias.table"),
        (r"attn\.qkv", "attention.qkv"),
        (r"attn\.proj", "attention.projection"),
        (r"mlp\.fc1", "mlp.0"),
        (r"mlp\.fc2", "mlp.2"),
    ],
    GaitSet: [
        *((rf"^set_block{stage + 1}\.forward_block", f"stages.{stage}") for stage in range(3)),
        (r"^gl_block2", "pool.parts.second"),
        (r"^gl_block3", "pool.parts.third"),
        (r"\.0\.conv\.", ".0."),
        (r"\.2\.conv\.", ".1."),
    ],
    GaitPart: [
        *(
            (rf"^Backbone\.forward_block\.feature\.{index}\.conv", f"stages.{ours}")
            for index, ours in {
                0: "0.0", 2: "0.1", 5: "1.0.conv", 7: "1.1.conv",
                10: "2.0.conv", 12: "2.1.conv", 14: "3.0.conv", 16: "3.1.conv",
            }.items()
        ),
        # A key that ends in #part is one of several that are joined in part order.
        (r"^TFA\.pooling_func\.conv1d3x1", "stages.LAST.1.short"),
        (r"^TFA\.pooling_func\.conv1d3x3", "stages.LAST.1.long"),
        (r"(short|long)\.(\d+)\.0\.conv\.weight", r"\1.squeeze.weight#\2"),
        (r"(short|long)\.(\d+)\.2\.conv\.weight", r"\1.excite.weight#\2"),
    ],
    GaitGL: [
        (r"^conv3d\.0\.conv3d", "stages.0.0"),
        (r"^conv3d\.2\.conv3d", "stages.0.1"),
        (r"^LTA\.0\.conv3d", "stages.1"),
        (r"^(GLConv..)\.(?=global|local)", r"\1.0."),
        (r"^GLConvA0", "stages.2"),
        (r"^GLConvA1", "stages.3"),
        (r"^GLConvB2", "stages.4"),
        (r"global_conv3d\.conv3d", "whole"),
        (r"local_conv3d\.conv3d", "local.conv"),
        (r"^HPP\.p", "pool.parts.exponent"),
        (r"^Bn\.", "head.norm."),
    ],
}  # fmt: skip


def is_foreign(state: dict[str, Tensor]) -> bool:
    """Say whether these tensors still need ``convert``."""
    return "head.fc.weight" not in state


def convert(state: dict[str, Tensor], model: GaitModel) -> dict[str, Tensor]:
    """Rename and reshape a peer's tensors for ``model``. Keys that no rule knows pass through."""
    rules = [*_FAMILIES.get(type(model), []), *_SHARED, ("LAST", str(len(model.stages) - 1))]
    pieces: dict[str, dict[int, Tensor]] = {}
    for key, tensor in state.items():
        if _IGNORED.search(key):
            continue
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        key, _, part = key.partition("#")
        pieces.setdefault(key, {})[int(part or 0)] = _reshape(key, tensor, model)
    return {
        key: torch.cat([parts[part] for part in sorted(parts)])
        if len(parts) > 1
        else parts.popitem()[1]
        for key, parts in pieces.items()
    }


def _reshape(key: str, tensor: Tensor, model: GaitModel) -> Tensor:
    if tensor.ndim == 4:  # A 2-D kernel is a 3-D one that is one frame long.
        return tensor[:, :, None]
    parts, dim = model.embedding_shape
    if key.startswith("head.neck") and tensor.ndim == 1 and len(tensor) % dim == 0:
        tensor = tensor.view(dim, -1).T.flatten()  # Theirs goes channel by channel, ours by part.
    if isinstance(model, SwinGait) and key.startswith("head.") and tensor.ndim:
        # Theirs has a sixteenth part, never used, so that DeepGaitV2's head fits it.
        return tensor[: parts * dim if tensor.ndim == 1 else parts]
    return tensor
