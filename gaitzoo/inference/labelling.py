"""Predicting a class or a number for walks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.labels import Labels
from gaitzoo.data.omissions import Omissions
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError, name_some
from gaitzoo.evaluation.probe import Probe
from gaitzoo.files import StrPath
from gaitzoo.inference.gallery import FEWEST_FRAMES
from gaitzoo.inference.paths import embed_paths
from gaitzoo.models import GaitModel
from gaitzoo.runtime import Embedder
from gaitzoo.zoo.tensors import unwrap


@dataclass(frozen=True)
class Predictions:
    """Each walk's ``scores`` ``[N, outputs]``: one for each of ``classes``, or its number.

    A class's score is 0 for an average walker. It is not a probability.
    """

    target: str
    classes: tuple[str, ...]
    walks: list[str]
    people: list[str]
    scores: np.ndarray
    omissions: Omissions

    @property
    def labels(self) -> list[str] | list[float]:
        """Each walk's class, by the table's own name, or its number."""
        if not self.classes:
            return self.scores[:, 0].tolist()
        return [self.classes[index] for index in self.scores.argmax(1)]

    def by_person(self) -> "Predictions":
        """Average the scores of each person's walks. A walk outside any folder stands alone."""
        owners = np.array([p or walk for p, walk in zip(self.people, self.walks, strict=True)])
        people = list(dict.fromkeys(owners.tolist()))
        scores = np.stack([self.scores[owners == person].mean(0) for person in people])
        return Predictions(self.target, self.classes, [], people, scores, self.omissions)

    def rows(self) -> list[dict[str, str]]:
        """Return the table as text."""
        return [
            ({"walk": self.walks[row]} if self.walks else {})
            | {"person": self.people[row], "predicted": f"{label:{'s' if self.classes else '.6g'}}"}
            | {f"score {name}": f"{self.scores[row, c]:.4f}" for c, name in enumerate(self.classes)}
            for row, label in enumerate(self.labels)
        ]


def predict(
    model: nn.Module | Embedder, paths: StrPath | Sequence[StrPath], progress: bool | None = None
) -> Predictions:
    """Label every walk in these files and folder trees, with a model that was fitted to a table."""
    embedder = Embedder.of(model)
    if not isinstance(fitted := embedder.model, GaitModel):
        raise ValueError("predicting needs a model folder; an exported file holds embeddings alone")
    fitted.predict(torch.zeros(0, *fitted.embedding_shape))  # Any other is refused before the work.
    found = embed_paths(embedder, paths, progress=progress).at_least(FEWEST_FRAMES)
    with torch.no_grad():
        scores = fitted.predict(found.embeddings).float().numpy(force=True)
    target, classes = str(fitted.config.target), fitted.config.classes
    return Predictions(target, classes, found.names, found.people, scores, found.omissions)


def with_probe(
    model: nn.Module, embeddings: Tensor, walks: Sequence[Walk], labels: Labels
) -> GaitModel:
    """Return a copy of a model that predicts these walks' labels from their embeddings."""
    values, people = columns(walks, labels)
    probe = Probe.fit(as_features(embeddings), values[:, None], people, len(labels.classes))
    fitted = copy.deepcopy(unwrap(model))
    with torch.random.fork_rng(devices=[]):
        fitted.reset_predictor(labels.target, labels.classes)
    assert fitted.predictor is not None
    state = {"weight": probe.weight[:, 0].T, "bias": probe.bias[0]}
    fitted.predictor.load_state_dict({key: torch.from_numpy(state[key]) for key in state})
    return fitted


def columns(walks: Sequence[Walk], labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return these walks' values and people."""
    values = np.array([labels.values[walk] for walk in walks], float)
    return values, np.array([walk.person for walk in walks])


def check_learnable(walks: Sequence[Walk], labels: Labels) -> None:
    """Refuse labels from which nothing could be learned that holds for another person."""
    values, people = columns(walks, labels)
    if len(set(people)) < 6:
        raise DatasetError(f"a label needs at least 6 people, and {len(set(people))} have one")
    rare = [name for c, name in enumerate(labels.classes) if len(set(people[values == c])) < 2]
    if rare:
        raise DatasetError(
            f"a class needs at least 2 people, and these of {labels.target} have fewer: "
            f"{name_some(map(repr, rare))}. Correct a misspelt one, or empty its cells"
        )


def as_features(embeddings: Tensor) -> np.ndarray:
    return embeddings.flatten(1).float().numpy(force=True)
