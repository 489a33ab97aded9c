"""Fine-tune a gaitzoo model in Lightning.

python examples/finetune_lightning.py DIR --out my-model    # DIR/<person>/.../<sequence>
"""

import argparse

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

import gaitzoo
from gaitzoo.data import Augment, FrameSampler, GaitDataset, PKSampler, pad_clips
from gaitzoo.losses import PartCrossEntropy, TripletLoss


class GaitTask(lightning.LightningModule):
    def __init__(self, name: str, people: int) -> None:
        super().__init__()
        self.model = gaitzoo.create_model(name, num_classes=people).train()
        self.augment = Augment()
        self.triplet, self.cross_entropy = TripletLoss(), PartCrossEntropy()

    def training_step(self, batch: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        clips, lengths, labels = batch
        embeddings = self.model(self.augment(clips), lengths)
        logits = self.model.classify(embeddings)
        loss = self.triplet(embeddings, labels) + self.cross_entropy(logits, labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="gat_nano", help="or weights: gat_micro.synth")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", required=True, help="save the model in this folder")
    args = parser.parse_args()
    lightning.seed_everything(0)

    dataset = GaitDataset(args.data, frames=FrameSampler((8, 16)))
    sampler = PKSampler(dataset.labels, people=6, clips=2, steps=args.steps)
    task = GaitTask(args.model, len(dataset.people))
    trainer = lightning.Trainer(max_epochs=1, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(task, DataLoader(dataset, batch_sampler=sampler, collate_fn=pad_clips))
    gaitzoo.save_model(task.model, args.out, trained_on="own data")


if __name__ == "__main__":
    main()
