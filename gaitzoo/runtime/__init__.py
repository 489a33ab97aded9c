"""All that makes a model fast, as rewrites of the modules whose exact types it knows."""

from gaitzoo.layers import Reach
from gaitzoo.runtime.embedder import Embedder, embed, preprocessing_for
from gaitzoo.runtime.onnx.export import export_onnx
from gaitzoo.runtime.onnx.session import OnnxModel, load_onnx
from gaitzoo.runtime.reach import reach_of, register_reach
from gaitzoo.runtime.stream import Stream
from gaitzoo.runtime.training import fast_training

__all__ = [
    "Embedder",
    "OnnxModel",
    "Reach",
    "Stream",
    "embed",
    "export_onnx",
    "fast_training",
    "load_onnx",
    "preprocessing_for",
    "reach_of",
    "register_reach",
]
