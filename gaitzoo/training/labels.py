"""Fine-tuning for a class or a number."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo import distributed
from gaitzoo.data.dataset import GaitDataset
from gaitzoo.data.labels import Labels
from gaitzoo.distances import without_autocast
from gaitzoo.evaluation.predictions import Outcomes
from gaitzoo.inference.labelling import columns, with_probe
from gaitzoo.inference.survey import survey
from gaitzoo.models import GaitModel
from gaitzoo.runtime import Embedder
from gaitzoo.training.batches import Batch
from gaitzoo.training.objective import Losses, Objective


class LabelObjective(Objective):
    """Cross-entropy in which every class counts alike, or the squared error of a standard score."""

    def __init__(self, model: GaitModel, labels: Labels, training: GaitDataset) -> None:
        super().__init__()
        size, classes = torch.Size(model.embedding_shape).numel(), len(labels.classes)
        self.readout = nn.Sequential(
            nn.BatchNorm1d(size, affine=False), nn.Linear(size, max(classes, 1))
        )
        nn.init.zeros_(self.readout[1].weight)  # type: ignore[arg-type]
        values = torch.from_numpy(columns(training.walks, labels)[0])
        self.mean, self.spread = float(values.mean()), float(values.std()) or 1.0
        self.weights: Tensor | None
        self.register_buffer("weights", None)
        if classes:  # People are drawn evenly, however many walks they have.
            owners = torch.tensor(training.labels)
            shares = values.long().bincount(1 / owners.bincount()[owners], classes)
            self.weights = 1 / shares.clamp(min=0.01).float()

    def forward(self, model: GaitModel, batch: Batch) -> Losses:
        embeddings = distributed.gather_batch(model(batch.clips, batch.lengths).float())
        targets = distributed.gather_batch(batch.extras["targets"])
        with without_autocast(embeddings):
            scores = self.readout(embeddings.flatten(1))
            if self.weights is None:
                loss = F.mse_loss(scores[:, 0], (targets.float() - self.mean) / self.spread)
            else:
                loss = F.cross_entropy(scores, targets.long(), self.weights, label_smoothing=0.1)
        return Losses(loss, {}, embeddings)


def fit_predictor(model: GaitModel, training: GaitDataset, labels: Labels) -> GaitModel:
    """Return a copy whose predictor is fitted to whole walks, as it will be given them."""
    found = survey(Embedder(model), training, progress=False)
    return with_probe(model, found.embeddings, found.walks, labels)


@torch.no_grad()
def score_predictions(model: GaitModel, people: GaitDataset, labels: Labels) -> dict[str, float]:
    """Score a model's predictor by person."""
    found = survey(Embedder(model), people, progress=False)
    values, names = columns(found.walks, labels)
    scores = model.predict(found.embeddings).float().numpy(force=True)
    outcomes = Outcomes(names, values, scores).by_person()
    return {"Balanced accuracy": outcomes.headline()} if labels.classes else outcomes.metrics()
