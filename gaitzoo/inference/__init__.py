"""Running trained models: embedding, scoring a dataset, and export."""

from gaitzoo.inference.assessment import evaluate
from gaitzoo.inference.embedding import embed, embed_paths
from gaitzoo.inference.export import export_onnx
from gaitzoo.inference.loading import load_model
from gaitzoo.inference.runtime import OnnxModel, load_onnx

__all__ = [
    "OnnxModel",
    "embed",
    "embed_paths",
    "evaluate",
    "export_onnx",
    "load_model",
    "load_onnx",
]
