"""Sharing a long job among processes."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def in_parallel[T](
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], workers: int
) -> Iterator[T]:
    """Yield ``function(*job)`` for each job, in order. ``workers=-1`` is one process a core."""
    from joblib import Parallel, delayed

    pool = Parallel(
        workers, return_as="generator", initializer=_exit_with_parent, initargs=(os.getpid(),)
    )
    return pool(delayed(function)(*job) for job in jobs)


def _exit_with_parent(parent: int) -> None:
    """A killed parent cannot stop its workers, which would go on writing, and then idle."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.getppid() == parent or os.name == "posix":  # Windows starts them through a launcher.
        threading.Thread(target=watch, daemon=True).start()
