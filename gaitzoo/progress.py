"""The progress bar of long jobs."""

from collections.abc import Iterable

from tqdm import tqdm


def progress_bar[T](
    items: Iterable[T], job: str, total: int | None, show: bool | None, done: int = 0
) -> "tqdm[T]":
    """Wrap ``items`` in a bar. With ``show=None`` it appears on a terminal, after a second."""
    hidden = None if show is None else not show
    return tqdm(items, job, total, initial=done, disable=hidden, delay=float(show is None))
