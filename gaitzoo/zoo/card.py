"""The model card."""

import re

from huggingface_hub import ModelCardData

from gaitzoo.models import GaitModel
from gaitzoo.provenance import Provenance

CARD_MARK = "<!-- Written by gaitzoo. Remove this line to keep your edits when saving again. -->"
# The Hub rejects a card whose licence is not among its identifiers.
_HUB_LICENCES = {"apache-2.0", "mit", "bsd-3-clause", "cc0-1.0", "cc-by-4.0", "cc-by-nc-4.0"}


def model_card(model: GaitModel, architecture: str, provenance: Provenance) -> str:
    """Describe a model in Markdown, with the Hub's metadata on top."""
    licence = (provenance.licence or "unknown").lower()
    if provenance.terms or licence not in {"unknown", *_HUB_LICENCES}:
        licence = "other"
    metadata = ModelCardData(library_name="gaitzoo", license=licence, tags=["gait-recognition"])
    facts = {
        "Trained on": provenance.trained_on or "not recorded; these may be random weights",
        "Started from": provenance.started_from,
        "Input": "{} x {} silhouettes".format(*model.input_size),
        "Alignment": provenance.alignment,
        "Embedding": "{} parts x {}".format(*model.embedding_shape),
        "Licence": provenance.licence or "not stated",
        "Terms": " ".join(provenance.terms),
        **{metric: f"{score:.2f} %" for metric, score in provenance.scores.items()},
    }
    rows = "\n".join(
        f"| {_as_text(name)} | {_as_text(fact)} |" for name, fact in facts.items() if fact
    )
    return f"""---
{metadata.to_yaml()}
---
{CARD_MARK}

# `{architecture}`

A gait recognition model for gaitzoo.

| | |
|---|---|
{rows}

```python
import gaitzoo

model = gaitzoo.create_model("hf-hub:<this repository>")  # or "local-dir:<this folder>"
embeddings = gaitzoo.embed(model, ["masks/walk-01", "masks/walk-02"])
print(gaitzoo.distance(embeddings, embeddings))
```

Gait embeddings are biometric data. Get consent, and measure the error rates on your own cameras.
"""


def _as_text(text: str) -> str:
    """Keep users' text from acting as Markdown or HTML."""
    return re.sub(
        r"[\\`*_\[\]<>|&#!~$:@]", lambda match: f"&#{ord(match[0])};", " ".join(text.split())
    )
