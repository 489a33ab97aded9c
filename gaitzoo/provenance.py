"""The facts that travel with a set of weights."""

from dataclasses import field

from gaitzoo.config import Settings, frozen


@frozen
class Provenance(Settings):
    """Where weights come from and what may be done with them.

    Attributes:
        trained_on: the training set, such as ``"gait3d"``; None where nobody recorded one.
        alignment: how the training masks were aligned (see ``read_clip``).
        licence: the publisher's choice for these weights.
        terms: conditions inherited from the weights that these started from.
        scores: metric name to percentage.
        started_from: the weights that these were trained further from.
        fingerprint: a hash of the tensors that ``trained_on`` and ``scores`` describe.
        seen: hashes of a few frames of each walk that these weights, or their ancestors, were
            fitted to. ``evaluate`` knows those people by them, and they hold no name.
    """

    trained_on: str | None = None
    alignment: str = "clean"
    licence: str | None = None
    terms: tuple[str, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)
    started_from: str | None = None
    fingerprint: str | None = None
    seen: str = field(default="", repr=False)

    def inherited(self) -> "Provenance":
        """Return what stays true once these weights are trained further."""
        origin = self.started_from or (self.trained_on and f"weights trained on {self.trained_on}")
        return Provenance(
            licence=self.licence, terms=self.terms, started_from=origin, seen=self.seen
        )
