"""Jobs on embeddings: galleries, identification and scoring a dataset."""

from gaitzoo.inference.evaluating import evaluate
from gaitzoo.inference.gallery import Gallery, Identification, Match, Verification
from gaitzoo.inference.identification import editing, enrol, identify_paths, open_gallery
from gaitzoo.inference.loading import load_model
from gaitzoo.inference.paths import embed_paths, embed_people

__all__ = [
    "Gallery",
    "Identification",
    "Match",
    "Verification",
    "editing",
    "embed_paths",
    "embed_people",
    "enrol",
    "evaluate",
    "identify_paths",
    "load_model",
    "open_gallery",
]
