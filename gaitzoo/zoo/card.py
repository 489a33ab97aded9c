"""The model card."""

import re

from gaitzoo.models import GaitModel
from gaitzoo.provenance import Provenance

CARD_MARK = "<!-- Written by gaitzoo. Remove this line to keep your edits when saving again. -->"
# The Hub rejects a card whose licence is not among its identifiers.
_HUB_LICENCES = re.compile(
    r"unknown|apache-2\.0|mit|isc|zlib|unlicense|wtfpl|cc|cc0-1\.0|pddl|odbl|odc-by|gfdl|mpl-2\.0"
    r"|cc-by(-nc)?(-sa|-nd)?-4\.0|cc-by(-nc|-sa|-nc-sa|-nc-nd)?-3\.0|cc-by(-nc|-nc-sa)?-2\.0"
    r"|bsd(-2-clause|-3-clause(-clear)?)?|gpl(-[23]\.0)?|lgpl(-2\.1|-3\.0)?|agpl-3\.0|epl-[12]\.0"
    r"|eupl-1\.[12]|afl-3\.0|artistic-2\.0|bsl-1\.0|ecl-2\.0|ms-pl|osl-3\.0|c-uda"
    r"|cdla-(sharing-1|permissive-[12])\.0|openrail(\+\+)?|(creativeml|bigscience|bigcode)-openrail-m"
)


def model_card(model: GaitModel, architecture: str, provenance: Provenance) -> str:
    """Describe a model in Markdown, with the Hub's metadata on top."""
    from huggingface_hub import ModelCardData

    licence = "-".join((provenance.licence or "unknown").lower().split())
    if provenance.terms or not _HUB_LICENCES.fullmatch(licence):
        licence = "other"
    metadata = ModelCardData(library_name="gaitzoo", license=licence, tags=["gait-recognition"])
    facts = {
        "Trained on": provenance.trained_on or "not recorded; these may be random weights",
        "Started from": provenance.started_from,
        "Input": " x ".join(map(str, model.frame_shape)),
        "Alignment": provenance.alignment,
        "Embedding": "{} parts x {}".format(*model.embedding_shape),
        "Predicts": model.config.target,
        "Licence": provenance.licence or "not stated",
        "Terms": " ".join(provenance.terms),
        **{
            metric: f"{score:.2f}" + " %" * (not metric.endswith(("MAE", "R²")))
            for metric, score in provenance.scores.items()
        },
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
