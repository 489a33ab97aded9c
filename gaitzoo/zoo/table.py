"""The weights that load by name. Other people's are downloaded from them, never re-hosted."""

from dataclasses import dataclass
from pathlib import Path

from gaitzoo.provenance import Provenance

#: Model folders inside the package, by architecture. A folder's name is ``<architecture>.<tag>``.
BUNDLED = {
    name: Path(__file__).parent / "bundled" / f"{name}.synth" for name in ("gat_micro", "gat_nano")
}
BUNDLED_BY_TAG = {path.name: path for path in BUNDLED.values()}

ACADEMIC_ONLY = "academic use only"
OPENGAIT_TERMS = (
    f"From OpenGait or GLGait: {ACADEMIC_ONLY}, and subject to the training set's agreement."
)


@dataclass(frozen=True)
class PublishedWeights:
    """One file in a Hub repository. The scores in ``provenance`` are its authors'."""

    repository: str
    path: str
    provenance: Provenance


def _opengait(
    dataset: str, path: str, scores: dict[str, float], alignment: str = "exact"
) -> PublishedWeights:
    provenance = Provenance(
        trained_on=dataset,
        alignment=alignment,
        licence=ACADEMIC_ONLY,
        terms=(OPENGAIT_TERMS,),
        scores={f"{metric} (reported by the authors)": score for metric, score in scores.items()},
    )
    return PublishedWeights("opengait/OpenGait", path, provenance)


_DEEPGAIT, _GAITBASE = "DeepGaitV2/DeepGaitV2/checkpoints", "Baseline/GaitBase_DA/checkpoints"

WEIGHTS = {
    "deepgaitv2_p3d_ccpg": _opengait("ccpg", f"CCPG/{_DEEPGAIT}/DeepGaitV2-60000.pt", {}, "area"),
    "deepgaitv2_p3d_gait3d": _opengait(
        "gait3d", f"Gait3D/{_DEEPGAIT}/DeepGaitV2-60000.pt", {"Rank-1": 74.4}
    ),
    "deepgaitv2_p3d_grew": _opengait(
        "grew", f"GREW/{_DEEPGAIT}/DeepGaitV2-180000.pt", {"Rank-1": 77.7}, "none"
    ),
    "deepgaitv2_p3d_sustech1k": _opengait(
        "sustech1k",
        f"SUSTech1K/{_DEEPGAIT}/DeepGaitV2_30_DA-50000.pt",
        {"Overall Rank-1": 82.4},
        "resize",
    ),
    "gaitbase_casiab": _opengait(
        "casiab",
        f"CASIA-B/{_GAITBASE}/GaitBase_DA-60000.pt",
        {"NM Rank-1": 97.6, "BG Rank-1": 94.0, "CL Rank-1": 77.4},
    ),
    "gaitbase_gait3d": _opengait(
        "gait3d", f"Gait3D/{_GAITBASE}/GaitBase_DA-60000.pt", {"Rank-1": 64.6}
    ),
    "gaitbase_grew": _opengait(
        "grew", f"GREW/{_GAITBASE}/GaitBase_DA-180000.pt", {"Rank-1": 60.1}, "none"
    ),
    "swingait_ccpg": _opengait(
        "ccpg",
        "CCPG/SwinGait/SwinGait3D_B1122_C2/checkpoints/SwinGait3D_B1122_C2-20000.pt",
        {},
        "area",
    ),
}
