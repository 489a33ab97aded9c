"""Jobs on embeddings: galleries, identification and scoring a dataset."""

from gaitzoo.inference.adapting import adapt
from gaitzoo.inference.evaluating import evaluate
from gaitzoo.inference.gallery import Gallery, Identification, Match, Verification
from gaitzoo.inference.identification import editing, enrol, identify_paths, open_gallery
from gaitzoo.inference.labelling import Predictions, predict
from gaitzoo.inference.loading import as_model, load_model
from gaitzoo.inference.paths import embed_paths, embed_people
from gaitzoo.inference.sensitivity import saliency

__all__ = [
    "Gallery",
    "Identification",
    "Match",
    "Predictions",
    "Verification",
    "adapt",
    "as_model",
    "editing",
    "embed_paths",
    "embed_people",
    "enrol",
    "evaluate",
    "identify_paths",
    "load_model",
    "open_gallery",
    "predict",
    "saliency",
]
