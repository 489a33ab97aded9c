"""How each benchmark lays out, aligns and splits its walks."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

from gaitzoo.data.clip import Alignment
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError, unknown

Key = tuple[str, ...]


def _as_it_is(keys: list[Key]) -> list[Key | None]:
    return list(keys)


@dataclass(frozen=True)
class Benchmark:
    """A public dataset. It holds no lambda, since loaders send it to their worker processes.

    Attributes:
        layout: its raw folders, for error messages.
        is_training: tells training people by name; None where a partition file lists them.
        rename: maps the raw folders to (person, type, view), or to None for ones to leave out.
    """

    name: str
    layout: str
    alignment: Alignment = "exact"
    is_training: Callable[[str], bool] | None = None
    rename: Callable[[list[Key]], list[Key | None]] = _as_it_is

    def arrange(self, walks: list[Walk]) -> list[Walk]:
        """Give raw or prepared walks their (person, type, view), in the published order."""
        keys = self.rename([walk.key for walk in walks])
        arranged = [
            replace(walk, key=key[-3:]) for walk, key in zip(walks, keys, strict=True) if key
        ]
        misfits = [walk.path for walk in arranged if len(walk.key) != 3]
        repeats = [
            key for key, count in Counter(walk.key for walk in arranged).items() if count > 1
        ]
        if misfits or repeats or not arranged:
            found = (
                f"several clips for {'/'.join(repeats[0])}"
                if repeats
                else (misfits or [walks[0].path])[0]
            )
            raise DatasetError(f"expected {self.name}'s layout, {self.layout}, but found {found}")
        return sorted(arranged, key=lambda walk: walk.key)


def _casiaa(keys: list[Key]) -> list[Key | None]:
    def rename(key: Key) -> Key:
        raw = re.fullmatch(r"(\d\d)_(\d)", key[-1]) if len(key) > 1 else None
        return (key[-2], raw[2], raw[1]) if raw else key

    return [rename(key) for key in keys]


def _oumvlp(keys: list[Key]) -> list[Key | None]:
    def rename(key: Key) -> Key:
        raw = re.fullmatch(r"Silhouette_(\d+)-(\d+)", key[-2]) if len(key) > 1 else None
        return (key[-1], raw[2], raw[1]) if raw else key

    return [rename(key) for key in keys]


def _grew(keys: list[Key]) -> list[Key | None]:
    seen: Counter[str] = Counter()

    def rename(key: Key) -> Key | None:
        match key:
            case _ if "distractor" in key:
                return None
            case (*_, "train", person, sequence):
                return f"{person}train", "00", sequence
            case (*_, "gallery", person, sequence):
                seen[person] += 1  # In name order, so that every machine agrees.
                return person, f"{seen[person]:02}", sequence
            case (*_, "probe", sequence):
                return "probe", "03", sequence
        return key

    return [rename(key) for key in keys]


def _sustech1k(keys: list[Key]) -> list[Key | None]:
    if not any(key[-1:] == ("Sils_aligned",) for key in keys):
        return list(keys)
    return [key[:-1] if key[-1:] == ("Sils_aligned",) else None for key in keys]


def _nobody(person: str) -> bool:
    return False


def _numbered(training: range, person: str) -> bool:
    if not person.isdecimal():
        raise DatasetError(f"this benchmark numbers its people, but one is called {person!r}")
    return int(person) in training


BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in [
        Benchmark("casiaa", "fyc/00_1/*.png", "clean", _nobody, _casiaa),
        Benchmark("casiab", "001/bg-01/000/*.png", is_training=partial(_numbered, range(75))),
        Benchmark("ccgr_mini", "601/CL1/45_1.avi/*sil*.pkl"),
        Benchmark("ccpg", "000/U0_D0/01_0/*.png", "area", partial(_numbered, range(100))),
        Benchmark("gait3d", "0002/camid33_videoid2/seq0/*.png"),
        Benchmark(
            "grew",
            "train/<id>/<seq>, test/gallery/<id>/<seq> and test/probe/<seq>",
            "none",
            methodcaller("endswith", "train"),
            _grew,
        ),
        Benchmark(
            "oumvlp",
            "Silhouette_000-00/00001/*.png",
            is_training=partial(_numbered, range(1, 10306, 2)),
            rename=_oumvlp,
        ),
        Benchmark("sustech1k", "0000/00-nm/000/*Sils_aligned*", "resize", rename=_sustech1k),
    ]
}


def find_benchmark(name: str) -> Benchmark:
    """Look a benchmark up, however its name is cased or hyphenated."""
    squeezed = {known.replace("_", ""): benchmark for known, benchmark in BENCHMARKS.items()}
    if benchmark := squeezed.get(re.sub(r"[-_ ]", "", name.lower())):
        return benchmark
    raise ValueError(unknown("dataset", name, BENCHMARKS))
