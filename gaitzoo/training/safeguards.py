"""Stopping a run: when it has gone wrong, and when it is asked to."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

#: Embeddings that differ by less than this share of their size, for so many steps, have collapsed.
_COLLAPSED_SPREAD, _PATIENCE = 1e-3, 25


def spread(embeddings: Tensor) -> Tensor:
    """Measure how much a batch's embeddings ``[B, P, D]`` differ, for their size."""
    x = embeddings.detach().float()
    return (x - x.mean(0)).norm() / x.norm().clamp(min=1e-30)


class Health:
    """Watches a run for NaN and for collapsed embeddings."""

    def __init__(self) -> None:
        self.flat_steps = 0

    def fault(self, loss: float, gradient: float, spread: float) -> str | None:
        """Take one step's figures, and return the reason to stop, if there is one."""
        self.flat_steps = self.flat_steps + 1 if spread < _COLLAPSED_SPREAD else 0
        if not math.isfinite(loss + gradient):
            return "the loss or its gradient is NaN or infinite; lower lr, or train in float32"
        if self.flat_steps >= _PATIENCE:
            return "the embeddings have collapsed to one point; lower lr, and check the clips"
        return None


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a request to save and stop; a second acts at once."""
    stop = threading.Event()
    may_handle = threading.current_thread() is threading.main_thread()
    before = {
        kind: signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM) if may_handle
    }

    def request(kind: int, _: object) -> None:
        stop.set()
        signal.signal(kind, before[signal.Signals(kind)])

    for kind in before:
        signal.signal(kind, request)
    try:
        yield stop
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
