"""Static int8 quantisation of an exported model."""

from pathlib import Path

import numpy as np
from onnxruntime import quantization
from torch import Tensor

from gaitzoo.inference.runtime import INPUT
from gaitzoo.layers.frames import fit_frames, to_unit_range

_CALIBRATION_FRAMES = 30


class _Clips(quantization.CalibrationDataReader):
    def __init__(self, clips: list[Tensor], size: tuple[int, int]) -> None:
        starts = [max(len(clip) - _CALIBRATION_FRAMES, 0) // 2 for clip in clips]
        middles = (
            clip[None, start : start + _CALIBRATION_FRAMES]
            for clip, start in zip(clips, starts, strict=True)
        )
        self.feeds = ({INPUT: to_unit_range(fit_frames(clip, size)).numpy()} for clip in middles)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantise(source: Path, target: Path, clips: list[Tensor], size: tuple[int, int]) -> None:
    """Write ``source`` with int8 convolutions and linear layers, given clips ``[T, H, W]``."""
    quantization.quantize_static(
        source,
        target,
        _Clips(clips, size),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=["Conv", "MatMul", "Add", "Relu", "Reshape", "Transpose"],
        per_channel=True,
        reduce_range=True,  # Processors without VNNI overflow on full 8-bit weights.
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"MatMulConstBOnly": True},
    )
