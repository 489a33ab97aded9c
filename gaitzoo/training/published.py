"""The recipes by name: each paper's for its model and dataset, and ours where there is none."""

from typing import Any

from gaitzoo.errors import unknown
from gaitzoo.training.optimiser import MUON
from gaitzoo.training.recipe import Recipe


def _run(
    steps: int, milestones: tuple[int, ...], people: int, clips: int, **rest: Any
) -> dict[str, Any]:
    """Steps and milestones are in thousands."""
    timing = {"steps": 1000 * steps, "milestones": tuple(1000 * step for step in milestones)}
    return {**timing, "people": people, "clips": clips, **rest}


_NO_AUGMENT: dict[str, Any] = {"perspective": 0, "flip": 0, "rotate": 0}
_UNORDERED: dict[str, Any] = {"ordered": False, "skip": 0}
_ADAM: dict[str, Any] = {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0}
_COSINE: dict[str, Any] = {"optimizer": "adamw", "schedule": "cosine", "lr": 3e-4, "min_lr": 1e-6}
NORMS_AND_BIASES = r"bias$|norm|neck|layer\.weight$"

_STANDARD = {
    "casiab": _run(60, (20, 40, 50), 8, 16),
    "ccpg": _run(60, (20, 40, 50), 8, 16),
    "gait3d": _run(60, (20, 40, 50), 32, 4),
    "grew": _run(180, (80, 120, 150), 32, 4),
    "oumvlp": _run(120, (60, 80, 100), 32, 8),
    "sustech1k": _run(50, (20, 30, 40), 8, 8),
    "ccgr_mini": _run(80, (30, 55, 65), 8, 16),
}
_GLGAIT = {
    "gait3d": _run(120, (40, 80, 100), 32, 4, ctl_start=30_000),
    "grew": _run(180, (60, 120, 150), 32, 4, ctl_start=50_000, lr=0.05, gamma=0.2),
}
_LONG_ADAM = {
    "oumvlp": _run(250, (150,), 32, 16, **_ADAM),
    "grew": _run(250, (150,), 32, 4, **_ADAM),
    "ccgr_mini": _STANDARD["ccgr_mini"],
}
_GAITGL = {"skip": 0, "scale": 1, **_NO_AUGMENT}
_GAITGL_GREW = _run(250, (150, 200), 32, 4, **_ADAM)


def _family(
    prefix: str, shared: dict[str, Any], datasets: dict[str, dict[str, Any]]
) -> dict[str, Recipe]:
    return {f"{prefix}_{dataset}": Recipe(**shared | own) for dataset, own in datasets.items()}


RECIPES = {
    **_family("deepgaitv2_2d", {}, {"gait3d": {}}),
    **_family("deepgaitv2_3d", {}, {"gait3d": {}}),
    **_family(
        "deepgaitv2_p3d", {}, _STANDARD | {"sustech1k": _STANDARD["sustech1k"] | {"frames": 10}}
    ),
    **_family(
        "gaitbase",
        _UNORDERED,
        {
            dataset: _STANDARD[dataset] | own
            for dataset, own in dict[str, dict[str, Any]](
                casiab={**_NO_AUGMENT, "rotate": 0.3, "erase": 0.3},
                ccpg=_NO_AUGMENT,
                gait3d={"frames": (10, 50)},
                grew={"frames": (20, 40)},
                oumvlp=_NO_AUGMENT,
                ccgr_mini={"frames": (20, 40)},
                sustech1k={},
            ).items()
        },
    ),
    **_family(
        "swingait",
        {
            **_COSINE,
            "weight_decay": 0.02,
            "lr_every": 1000,
            "low_lr": r"^stages\.[012]\.|^head\.",
            "no_decay": r"^stages\.[37]\.|\.norm[12]\.",
        },
        {
            dataset: _run(
                steps, (), *batch, cosine_steps=1000 * end, init_from=f"deepgaitv2_p3d_{dataset}"
            )
            for dataset, steps, end, batch in [
                ("gait3d", 80, 60, (32, 4)),
                ("grew", 200, 150, (32, 4)),
                ("ccpg", 80, 60, (8, 16)),
                ("sustech1k", 60, 50, (8, 8)),
            ]
        },
    ),
    **_family(
        "gaitset",
        {**_UNORDERED, **_NO_AUGMENT, "cross_entropy": 0},
        {"casiab": _run(40, (10, 20, 30), 8, 16), **_LONG_ADAM},
    ),
    **_family(
        "gaitpart",
        {**_NO_AUGMENT, "skip": 10, "cross_entropy": 0},
        {"casiab": _run(120, (100,), 8, 16, **_ADAM), **_LONG_ADAM},
    ),
    **_family(
        "gaitgl",
        _GAITGL,
        {
            "casiab": _run(80, (70,), 8, 8, **_ADAM | {"weight_decay": 5e-4}, smoothing=0),
            "oumvlp": _run(210, (150, 200), 32, 8, **_ADAM),
            "grew": _GAITGL_GREW,
            "ccgr_mini": _STANDARD["ccgr_mini"],
        },
    ),
    **_family("gaitgl_bnneck", _GAITGL, {"grew": _GAITGL_GREW}),
    **_family("glgait_l", {"skip": 0}, _GLGAIT),
    **_family("sillang_gl", {"skip": 0}, _GLGAIT),
    **_family("sillang_p3d", {"skip": 0}, _GLGAIT | {"sustech1k": _STANDARD["sustech1k"]}),
    **_family(
        "gat",
        {
            **_COSINE,
            "weight_decay": 0.02,
            "no_decay": NORMS_AND_BIASES,
            "warmup_steps": 2000,
            "clip_grad": 5,
            # At the paper's 64, random attention is one-hot and passes on almost no gradient.
            "temperature": 5,
            "swapped_pivot": False,
        },
        {
            "casiab": _run(40, (), 8, 16, flip=0.5),
            "gait3d": _run(80, (), 32, 4),
            "grew": _run(200, (), 32, 4),
            "ccgr_mini": _run(80, (), 32, 4),
        },
    ),
}
RECIPES["gat_nano"] = RECIPES["gat_gait3d"].with_options(
    steps=600, warmup_steps=30, people=8, clips=2, frames=16, lr=2e-3, flip=0.5
)
RECIPES["gat_micro"] = RECIPES["gat_nano"]
RECIPES["finetune"] = RECIPES["gat_nano"].with_options(
    steps=1200,
    warmup_steps=40,
    people=16,
    clips=4,
    frames=8,
    skip=16,
    perspective=0.1,
    flip=0.3,
    rotate=0.1,
    erase=0.4,
    optimizer=MUON,
    lr=1e-3,
    schedule="linear",
    triplet=0.0,
    contrast=1.0,
    cross_entropy=0.1,
    retain=0.35,
    freeze_batch_norm=True,
)

#: Recipes that no paper gives, or gives only in part.
OURS = {
    "gat_casiab",
    "gat_gait3d",
    "gat_grew",
    "gat_ccgr_mini",
    "gat_micro",
    "gat_nano",
    "gaitbase_sustech1k",
    "finetune",
}


def find_recipe(name: str) -> Recipe:
    """Look a recipe up, suggesting the nearest ones for a typo."""
    if name not in RECIPES:
        raise ValueError(unknown("recipe", name, RECIPES))
    return RECIPES[name]
