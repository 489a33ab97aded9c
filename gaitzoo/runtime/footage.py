"""Videos where a clip is expected."""

from dataclasses import dataclass, field, replace
from typing import Any

from gaitzoo.data.listing import is_video
from gaitzoo.errors import ClipError, name_some

_MOST = 3000  # Frames of one track, which is two minutes.


@dataclass(frozen=True)
class OneWalker:
    """Turns a video into the track of its one walker, or of the one that ``track`` numbers.

    Attributes:
        options: those of ``video.tracks``.
    """

    track: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __call__(self, source: Any) -> Any:
        """Return anything but a video as it is."""
        if not is_video(source):
            return source
        from gaitzoo import video

        found: dict[int, video.Track] = {}
        listed, short = [], 0
        for track in video.tracks(source, **self.options):
            if track.too_short:
                short += 1
            elif self.track in (None, track.id) and (track.id in found or not found):
                earlier = found[track.id].sightings if found else ()
                found[track.id] = replace(track, sightings=(*earlier, *track.sightings)[:_MOST])
            if not track.too_short:
                listed.append(
                    (track.id, f"{track.id} ({track.times[0]:.1f} to {track.times[-1]:.1f} s)")
                )
        names = name_some((text for _, text in sorted(listed)), 20)
        if not listed:
            seen = f"{short} track(s), each with less than a stride of good frames" if short else ""
            raise ClipError(f"{source}: found {seen or 'nobody'}")
        if not found:
            raise ClipError(f"{source} has no usable track {self.track}; it has {names}")
        if self.track is None and len(dict(listed)) > 1:
            raise ClipError(
                f"{source} has several tracks: {names}. Look at them with `gaitzoo extract`, and "
                "choose one with --track, or from gaitzoo.video.tracks"
            )
        return next(iter(found.values()))
