"""The distance under which few enough strangers fall."""

import math
from typing import NamedTuple

import numpy as np

from gaitzoo.errors import GalleryError

#: Aim under the rate that was asked for: the fit below is a model, and may be a little off.
_SAFETY = 0.7
#: The fit covers at least so many of the nearest trials, and of the people, where there are.
_TAIL = 20


class Trials(NamedTuple):
    """Clips tried as strangers: whose each is, who was nearest to it, and how near."""

    owners: np.ndarray
    nearest: np.ndarray
    distances: np.ndarray


def lowest_rate(clips: int, people: int, strangers: int) -> float:
    """Return the lowest false-accept rate that so much evidence can support; 1 if there is none."""
    trials = strangers + (clips * (people - 1) / people if people > 1 else 0)
    if trials < 1 or strangers + clips * (people > 1) < 3:
        return 1
    return max(1 / (trials + 1), 0.5 / (people + strangers) ** 2)


def check_supported(rate: float, clips: int, people: int, strangers: int) -> None:
    if rate >= (lowest := lowest_rate(clips, people, strangers)):
        return
    unit = 10 ** (math.floor(math.log10(lowest)) - 1)
    supported = math.ceil(lowest / unit + 1e-6) * unit
    offer = f"they support {supported:.2g} or more" if supported < 1 else "they support none"
    raise GalleryError(
        f"{clips} clips of {people} people are too few for a false-accept rate of {rate:g}; "
        f"{offer}. Enrol more, or pass clips of strangers"
    )


def threshold(trials: Trials, rate: float, names: list[str]) -> float:
    """Return the distance under which, on average, at most ``rate`` of strangers fall.

    The nearest trials are not independent: one pair of similar people makes many of them. So a
    power law is fitted to them, and its prediction is widened by how few people they come from.
    """
    order = np.argsort(trials.distances)
    distances, count = trials.distances[order].astype(float), len(order)
    if len(names) > 1:
        rate *= (len(names) - 1) / len(names)  # A real stranger has one more person to resemble.
    rate *= _SAFETY
    pairs = np.stack([trials.owners[order], trials.nearest[order]], 1)
    first_seen = np.sort(np.unique(pairs, return_index=True)[1] // 2)
    wanted = math.ceil(3 * rate * count), min(count // 2, _TAIL), int(first_seen[:_TAIL][-1]) + 1
    tail = min(max(*wanted, 2), count - 1)
    if distances[0] <= 0.1 * distances[tail]:
        owner, other = pairs[0]
        whose = repr(names[owner]) if owner >= 0 else "a stranger"
        raise GalleryError(
            f"a clip of {whose} is nearly the same as one of {names[other]!r}, so they must be "
            "one walk; remove one of them"
        )
    people = np.count_nonzero(first_seen < tail)
    share = tail * (1 + 1 / people) / (count + 1)
    slope = np.log(distances[tail] / distances[:tail]).mean()
    return float(distances[tail] * np.exp(-people * slope * ((share / rate) ** (1 / people) - 1)))
