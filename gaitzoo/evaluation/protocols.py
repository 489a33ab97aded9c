"""The benchmarks' protocols, as data."""

import fnmatch
import re
from dataclasses import dataclass, replace
from typing import Literal

from gaitzoo.errors import unknown

_TEST_SETS = {
    "casiaa": {"people": 20, "views": 3, "walks": 240},
    "casiab": {"people": 50, "views": 11, "walks": 5400},  # Copies lack a few of the 5,500.
    "ccgr_mini": {"people": 399},
    "ccpg": {"people": 100},
    "gait3d": {"people": 1000, "walks": 6369},
    "grew": {"people": 6000},
    "oumvlp": {"people": 5154, "views": 14},
    "sustech1k": {"people": 800},
}


@dataclass(frozen=True)
class Sample:
    """A test clip. ``listed`` says that the partition's PROBE_SET or GALLERY_SET names it."""

    person: str
    type: str
    view: str = ""
    listed: bool = False
    name: str = ""


@dataclass(frozen=True)
class Task:
    """One row of a results table.

    Attributes:
        probes, gallery: a pattern that the whole type must match, or the value of ``listed``.
        cells: score everything at once, each probe view, each view against itself, or each pair
            of views; then average.
        same_view: if false, drop the pairs of equal views; or, without such pairs, the gallery
            clips that share both person and view with the probe.
        unmatched_miss: a probe with no match is a miss at every rank, instead of being skipped.
        rounded: round each cell to two decimals of a percent, as published.
    """

    name: str
    probes: str | bool
    gallery: str | bool
    metrics: tuple[str, ...] = ("Rank-1", "Rank-5", "Rank-10", "mAP", "mINP")
    cells: Literal["all", "probe_views", "same_views", "view_pairs"] = "all"
    same_view: bool = True
    unmatched_miss: bool = False
    rounded: bool = False


def picks(rule: str | bool, sample: Sample) -> bool:
    """Apply a task's ``probes`` or ``gallery`` to a sample."""
    return (
        sample.listed == rule if isinstance(rule, bool) else bool(re.fullmatch(rule, sample.type))
    )


@dataclass(frozen=True)
class Protocol:
    """How a test set is scored.

    Attributes:
        dataset: the benchmark whose layout it needs, or None for any.
        listed: which of the partition's lists it reads.
        view: the start of a view's name that counts.
        submission: the probes have no labels, so write their nearest people to a CSV instead.
        max_frames: only so many leading frames of a clip are embedded.
    """

    name: str
    dataset: str | None
    tasks: tuple[Task, ...]
    listed: Literal["probes", "gallery"] | None = None
    view: str = ".*"
    submission: bool = False
    max_frames: int | None = 720

    @property
    def whole(self) -> dict[str, int]:
        """The least that the benchmark's test set has of people, views and walks."""
        return _TEST_SETS.get(self.dataset or "", {})


def own_data(gallery: str | None = None, probes: str | None = None) -> Protocol:
    """Split anyone's walks by shell patterns over their path below the person's folder.

    Given one pattern, the other side is every other walk. Given none, each walk is a probe
    against all the others. No walk is ever matched with itself.
    """
    chosen = [pattern and fnmatch.translate(pattern) for pattern in (probes, gallery)]
    probe_rule, gallery_rule = (
        own or (f"(?!{other})(?s:.*)" if other else "(?s:.*)")
        for own, other in (chosen, chosen[::-1])
    )
    return Protocol("own", None, (Task("all", probe_rule, gallery_rule),), max_frames=None)


def _view_pairs(name: str, probes: str, gallery: str, *more_metrics: str) -> Task:
    metrics = ("Rank-1", *more_metrics)
    return Task(
        name,
        probes,
        gallery,
        metrics,
        "view_pairs",
        same_view=False,
        unmatched_miss=True,
        rounded=True,
    )


def _mixed_gallery(name: str, probes: str, gallery: str) -> Task:
    return replace(_view_pairs(name, probes, gallery, "mAP"), cells="probe_views")


def _ccpg(name: str, probes: str, gallery: str) -> tuple[Task, ...]:
    pairs = _view_pairs(name, probes, gallery)
    return (
        pairs,
        replace(pairs, name=f"{name} with same view", same_view=True),
        Task(f"{name} retrieval", probes, gallery, ("Rank-1", "mAP", "mINP"), same_view=False),
    )


_CONDITIONS = {"NM": "nm-0[56]", "BG": "bg-0[12]", "CL": "cl-0[12]"}
_COVARIATES = {
    "Normal": "01-nm",
    "Bag": "bg",
    "Clothing": "cl",
    "Carrying": "cr",
    "Umbrella": "ub",
    "Uniform": "uf",
    "Occlusion": "oc",
    "Night": "nt",
    "Overall": "0[1-4]",
}
_GREW_RANKS = ("Rank-1", "Rank-5", "Rank-10", "Rank-20")

PROTOCOLS = {
    protocol.name: protocol
    for protocol in [
        Protocol("gait3d", "gait3d", (Task("all", True, False),), listed="probes"),
        Protocol("ccgr_mini", "ccgr_mini", (Task("all", False, True),), listed="gallery"),
        Protocol(  # Ours. Takes 1 and 3 go one way, and takes 2 and 4 the other.
            "casiaa",
            "casiaa",
            (
                Task("Same view", "[34]", "[12]", ("Rank-1",), "same_views"),
                Task("Opposite direction", "[24]", "[13]", ("Rank-1",), "same_views"),
                _view_pairs("Cross-view", "[34]", "[12]"),
            ),
        ),
        Protocol(
            "casiab",
            "casiab",
            tuple(_view_pairs(name, types, "nm-0[1-4]") for name, types in _CONDITIONS.items()),
        ),
        Protocol(
            "casiab_cross_view",
            "casiab",
            tuple(
                _mixed_gallery(name, f"{name.lower()}-01", "(nm|bg|cl)-02") for name in _CONDITIONS
            ),
        ),
        Protocol("oumvlp", "oumvlp", (_view_pairs("NM", "00", "01"),)),
        Protocol("oumvlp_cross_view", "oumvlp", (_mixed_gallery("NM", "00", "01"),)),
        Protocol(
            "sustech1k",
            "sustech1k",
            tuple(
                _view_pairs(name, f".*{code}.*", ".*00-nm.*", "Rank-5")
                for name, code in _COVARIATES.items()
            ),
        ),
        Protocol(
            "ccpg",
            "ccpg",
            (
                *_ccpg("CL", "U0_D0(_BG)?", "U1_D1|U2_D2|U3_D3"),
                *_ccpg("UP", "U3_D3", "U0_D3"),
                *_ccpg("DN", "U1_D0", "U1_D1"),
                *_ccpg("BG", "U0_D0_BG", "U0_D0"),
            ),
            view="[^_]*",
        ),
        Protocol("grew", "grew", (Task("submission", "03", "0[12]"),), submission=True),
        Protocol(
            "grew_local",
            "grew",
            (Task("local", "02", "01", _GREW_RANKS, unmatched_miss=True, rounded=True),),
        ),
    ]
}


def find_protocol(name: str) -> Protocol:
    """Look a protocol up, suggesting the nearest ones for a typo."""
    if name not in PROTOCOLS:
        raise ValueError(unknown("protocol", name, PROTOCOLS))
    return PROTOCOLS[name]
