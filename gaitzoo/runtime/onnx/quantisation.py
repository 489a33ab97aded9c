"""Static int8 quantisation of an exported model."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from torch import Tensor

from gaitzoo.runtime.onnx.session import INPUT

_CALIBRATION_FRAMES = 30
_VIEWS = ("Reshape", "Transpose")
_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "MaxPool", *_VIEWS)


class _Clips(quantization.CalibrationDataReader):
    def __init__(self, clips: list[Tensor]) -> None:
        starts = [max(len(clip) - _CALIBRATION_FRAMES, 0) // 2 for clip in clips]
        middles = (
            clip[None, start : start + _CALIBRATION_FRAMES]
            for clip, start in zip(clips, starts, strict=True)
        )
        self.feeds = ({INPUT: clip.numpy()} for clip in middles)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


@np.errstate(invalid="ignore")  # Calibration also visits attention masks, which hold -inf.
def quantise(source: Path, target: Path, clips: list[Tensor]) -> None:
    """Write ``source`` with int8 convolutions and linear layers, given clips as it takes them.

    Attention, norms and the head stay in float32: logits and masks do not fit in eight bits.
    """
    model = onnx.load(source)
    _hoist_relus(model.graph)
    add_pre_process_metadata(model)  # The exporter has optimised the graph already.
    quantization.quantize_static(
        model,
        target,
        _Clips(clips),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=["Conv", "MatMul", *_BETWEEN_CONVOLUTIONS],
        nodes_to_quantize=_int8_nodes(model.graph),
        per_channel=True,
        reduce_range=True,  # Processors without VNNI overflow on full 8-bit weights.
        activation_type=quantization.QuantType.QInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
    )


def _int8_nodes(graph: onnx.GraphProto) -> list[str]:
    """Name the linear layers, the convolutions, and whatever only passes their results along."""
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    names, from_convolutions = [], set[str]()
    for node in graph.node:
        data = node.input if node.op_type == "Add" else node.input[:1]
        between = node.op_type in _BETWEEN_CONVOLUTIONS and from_convolutions.issuperset(data)
        if between or node.op_type == "Conv":
            from_convolutions.update(node.output)
        elif node.op_type != "MatMul" or node.input[1] not in matrices:
            continue
        names.append(node.name)
    return names


def _hoist_relus(graph: onnx.GraphProto) -> None:
    """Move each ReLU ahead of the views before it, next to its convolution, where it is free."""
    nodes = list(graph.node)
    producers = {name: node for node in nodes for name in node.output}
    readers = Counter(name for node in nodes for name in node.input)
    for relu in [node for node in nodes if node.op_type == "Relu"]:
        views: list[onnx.NodeProto] = []
        while (
            (view := producers.get((views[-1] if views else relu).input[0]))
            and view.op_type in _VIEWS
            and readers[view.output[0]] == 1
        ):
            views.append(view)
        if not views:
            continue
        first, last = views[-1], views[0]
        spare = last.output[0]
        last.output[0], relu.input[0] = relu.output[0], first.input[0]
        first.input[0] = relu.output[0] = spare
        nodes.remove(relu)
        nodes.insert(nodes.index(first), relu)
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("value_info")
