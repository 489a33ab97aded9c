"""Running trained models: embedding, scoring a dataset, and export."""

from gaitzoo.inference.assessment import evaluate
from gaitzoo.inference.embedding import embed
from gaitzoo.inference.gallery import Gallery, Identification, Match, Verification
from gaitzoo.inference.identification import identify_paths, open_gallery
from gaitzoo.inference.loading import load_model
from gaitzoo.inference.onnx.export import export_onnx
from gaitzoo.inference.onnx.runtime import OnnxModel, load_onnx
from gaitzoo.inference.paths import embed_paths

__all__ = [
    "Gallery",
    "Identification",
    "Match",
    "OnnxModel",
    "Verification",
    "embed",
    "embed_paths",
    "evaluate",
    "export_onnx",
    "identify_paths",
    "load_model",
    "load_onnx",
    "open_gallery",
]
