"""Naming the people in footage. It needs the ``video`` extra."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from gaitzoo import video
from gaitzoo.data.sources import is_path
from gaitzoo.files import StrPath
from gaitzoo.inference.gallery import Gallery, Identification
from gaitzoo.progress import progress_bar
from gaitzoo.video.footage import RATE
from gaitzoo.video.track import STRIDE_SECONDS

_LIVE_FRAMES = 125


@dataclass(frozen=True)
class Naming:
    """Who a track shows. It is not ``final`` while the person is still in view."""

    track: int
    start: float
    end: float
    good_frames: int
    result: Identification
    final: bool = True

    @property
    def label(self) -> str:
        """The person's name, or why there is none. Without a threshold, the nearest and a ``?``."""
        if self.result.verdict == "uncalibrated":
            return f"{self.result.ranking[0].person}?"
        return self.result.person or self.result.verdict

    def row(self) -> dict[str, str]:
        nearest = self.result.ranking[:1]
        return {
            "track": str(self.track),
            "from (s)": f"{self.start:.2f}",
            "to (s)": f"{self.end:.2f}",
            "good frames": str(self.good_frames),
            "verdict": self.result.verdict,
            "person": self.result.person or "",
            "nearest": "".join(match.person for match in nearest),
            "distance": "".join(f"{match.distance:.4f}" for match in nearest),
        }


def name_tracks(
    gallery: Gallery,
    source: Any,
    *,
    k: int = 5,
    live: bool = False,
    draw: StrPath | None = None,
    progress: bool | None = False,
    **options: Any,
) -> Iterator[Naming]:
    """Yield who each track shows, as it ends. ``source`` and the options are ``video.tracks``'s.

    Args:
        live: also name people while they are in view, once for every stride that they walk.
        draw: write a copy of a video file here, with outlines and names.
    """
    if draw and not is_path(source):
        raise ValueError("only a file can be drawn on, since that reads it a second time")

    def name(track: video.Track, final: bool) -> Naming:
        start, end = track.times[[0, -1]].tolist()
        track = track if final else replace(track, sightings=track.sightings[-_LIVE_FRAMES:])
        return Naming(
            track.id, start, end, int(track.good.sum()), gallery.identify(track, k), final
        )

    due: dict[int, float] = {}
    rate = options.get("rate", RATE)
    with video.Drawing.open(source, draw, rate) if draw else nullcontext() as drawing:
        for moment in progress_bar(video.follow(source, **options), "following", None, progress):
            for track in moment.ended:
                naming = name(track, True)
                due.pop(track.id, None)
                if drawing:
                    drawing.add(track, naming.label)
                yield naming
            now = moment.frame.time
            for track in moment.in_view if live else ():
                if now >= due.setdefault(track.id, now + 0.8 * STRIDE_SECONDS):
                    naming = name(track, False)
                    due[track.id] = now + STRIDE_SECONDS * (1 if naming.result.ranking else 0.2)
                    if naming.result.ranking:
                        yield naming
