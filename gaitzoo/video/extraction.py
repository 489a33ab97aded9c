"""``extract``: videos to folders of masks, and MOTChallenge's list of boxes."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image

from gaitzoo.data.listing import VIDEOS, list_folder, numeric_order
from gaitzoo.data.manifest import EXTRACTED, TRACKS
from gaitzoo.errors import VideoError, name_some
from gaitzoo.files import StrPath, as_path, read_versioned, write_json, writing
from gaitzoo.progress import progress_bar
from gaitzoo.video.following import Segmenter, choose_segmenter, follow
from gaitzoo.video.footage import RATE
from gaitzoo.video.track import Track

FORMAT_VERSION = 1
_CHECKPOINT_FRAMES = 250


@dataclass
class Extracted:
    """One video's result.

    Attributes:
        tracks: how many people were followed, of whom ``walks`` have a folder of masks.
        error: why it could not be read, in a folder of videos.
    """

    video: Path
    folder: Path
    tracks: int = 0
    walks: list[Path] = field(default_factory=list)
    error: str = ""

    def summary(self) -> str:
        if self.error or not self.tracks:
            return self.error or f"{self.video}: found nobody"
        short = self.tracks - len(self.walks)
        rest = f"; {short} with less than a stride of good frames, and no folder" * bool(short)
        return f"{self.folder}: {self.tracks} track(s){rest}"


def extract(
    source: StrPath,
    out: StrPath,
    *,
    fixed_camera: bool = False,
    segmenter: Segmenter | None = None,
    rate: float = RATE,
    progress: bool | None = None,
) -> list[Extracted]:
    """Write ``out/<track>/<frame>.png`` for each track's good frames, and ``out/tracks.txt``.

    A folder of videos keeps its tree, with a folder for each video. Run again, it goes on from
    the last moment when nobody was in view. The options are those of ``tracks``.
    """
    source, out = as_path(source), as_path(out)
    segmenter = choose_segmenter(fixed_camera, segmenter)
    if not (videos := find_videos(source)):
        if source.is_dir() and not list_folder(source).frames:
            raise VideoError(f"{source} holds no video and no pictures")
        return [_extract_one(source, out, segmenter, rate, progress)]
    folders = [out / video.relative_to(source).with_suffix("") for video in videos]
    if clashes := [folder.name for folder, n in Counter(folders).items() if n > 1]:
        raise VideoError(f"several videos are called {name_some(clashes)}; rename them")
    results = []
    for video, folder in zip(videos, folders, strict=True):
        try:
            results.append(_extract_one(video, folder, segmenter, rate, progress))
        except VideoError as error:
            results.append(Extracted(video, folder, error=str(error)))
    return results


def find_videos(folder: Path) -> list[Path]:
    """List the videos at any depth below a folder."""
    paths = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in VIDEOS)
    return [Path(name) for name in numeric_order(str(path) for path in paths if path.is_file())]


def _extract_one(
    video: Path, folder: Path, segmenter: Segmenter, rate: float, progress: bool | None
) -> Extracted:
    if not video.exists():
        raise VideoError(f"there is no file {video}")
    facts, way = video.stat(), getattr(segmenter, "__name__", None) or repr(segmenter)
    job = [video.name, facts.st_size, facts.st_mtime_ns, way.partition(" at 0x")[0], rate]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            state = _claim(folder, job)
            if not state["complete"]:
                _write(video, folder, state, segmenter, rate, progress)
    except Timeout:
        raise VideoError(f"another process is extracting into {folder}") from None
    return Extracted(video, folder, state["track"], sorted(folder.glob("[0-9]*/")))


def _claim(folder: Path, job: list[Any]) -> dict[str, Any]:
    """Return how far this job came, and remove what it wrote after that."""
    state = {"format_version": FORMAT_VERSION, "job": json.loads(json.dumps(job))}
    if not (folder / EXTRACTED).exists():
        if others := [path.name for path in folder.glob("[!.]*")]:
            raise VideoError(
                f"{folder} holds other files ({name_some(others)}); choose a new folder"
            )
        return state | {"frame": 0, "track": 0, "bytes": 0, "complete": False}
    stored = read_versioned(folder / EXTRACTED, FORMAT_VERSION)
    if stored["job"] != state["job"] and (stored["complete"] or any(folder.glob("[0-9]*/"))):
        raise VideoError(f"{folder} is from another video or other settings; choose a new folder")
    if stored["job"] != state["job"]:
        return state | {"frame": 0, "track": 0, "bytes": 0, "complete": False}
    for path in () if stored["complete"] else folder.glob("[0-9]*/"):
        if path.name.isdecimal() and int(path.name) > stored["track"]:
            shutil.rmtree(path)
    return stored


def _write(
    video: Path,
    folder: Path,
    state: dict[str, Any],
    segmenter: Segmenter,
    rate: float,
    progress: bool | None,
) -> None:
    write_json(folder / EXTRACTED, state)
    moments = follow(video, segmenter=segmenter, rate=rate, after=(state["frame"], state["track"]))
    last_id = state["track"]
    with writing(folder), (folder / TRACKS).open("ab") as boxes:
        boxes.truncate(state["bytes"])
        for moment in progress_bar(moments, video.name, None, progress):
            for track in moment.ended:
                _write_masks(track, folder / f"{track.id:04}")
                boxes.write("".join(_mot_lines(track)).encode())
                last_id = max(last_id, track.id)
            if not moment.in_view and moment.frame.number > state["frame"] + _CHECKPOINT_FRAMES:
                boxes.flush()
                state.update(frame=moment.frame.number, track=last_id, bytes=boxes.seek(0, 2))
                write_json(folder / EXTRACTED, state)
    state.update(track=last_id, complete=True)
    write_json(folder / EXTRACTED, state)


def _write_masks(track: Track, folder: Path) -> None:
    if track.too_short:
        return
    folder.mkdir(exist_ok=True)
    masks, numbers = track.masks, track.frames
    for index in np.flatnonzero(track.good).tolist():
        Image.fromarray(masks[index]).save(folder / f"{numbers[index]:06}.png", compress_level=1)


def _mot_lines(track: Track) -> Iterator[str]:
    """A line for every frame of the video, those between two sightings too."""
    numbers, boxes = track.frames, track.boxes
    every = np.arange(numbers[0], numbers[-1] + 1)
    sides = np.stack([np.interp(every, numbers, side) for side in boxes.T], 1)
    for number, (left, top, right, bottom) in zip(every, sides, strict=True):
        box = f"{left + 1:.1f},{top + 1:.1f},{right - left:.1f},{bottom - top:.1f}"
        yield f"{number},{track.id},{box},1,-1,-1,-1\n"
