"""The record of whatever a job could not use."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gaitzoo.errors import ClipError, DatasetError, name_some


@dataclass
class Omissions:
    """What a job left out, and why.

    Attributes:
        frames: how many were dropped for each reason.
        files, clips: the error of each damaged frame file, and of each unreadable clip.
        unused: the paths that belong to no clip, each with its reason.
    """

    frames: Counter[str] = field(default_factory=Counter)
    files: list[str] = field(default_factory=list)
    clips: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)

    def add(self, *others: "Omissions") -> None:
        for other in others:
            self.frames.update(other.frames)
            self.files += other.files
            self.clips += other.clips
            self.unused |= other.unused

    def nothing_left(self) -> DatasetError:
        """Word the error for a job that had to skip every clip."""
        return DatasetError(
            f"none of the {len(self.clips)} clips could be read, such as {self.clips[0]}"
        )

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Note a clip that the body cannot read, and go on."""
        try:
            yield
        except ClipError as error:
            self.clips.append(str(error))

    def lines(self) -> list[str]:
        """Describe it all, one line for each reason, file or clip."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.unused.items():
            by_reason.setdefault(reason, []).append(path)
        return [
            *(
                f"did not use {len(paths)} path(s): {reason} ({name_some(paths, 3)})"
                for reason, paths in by_reason.items()
            ),
            *(f"dropped {count} frame(s): {reason}" for reason, count in self.frames.items()),
            *(f"skipped a frame: {message}" for message in self.files),
            *(f"skipped a clip: {message}" for message in self.clips),
        ]
