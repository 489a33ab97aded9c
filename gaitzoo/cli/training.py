"""``gaitzoo train``."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gaitzoo
from gaitzoo.cli import shared

Count = Annotated[int | None, Option(help="Override the recipe's.")]


def train(
    model: shared.Model,
    data: shared.Data,
    out: Annotated[Path, Option(help="The run's folder, which ends as a model folder.")],
    pretrained: Annotated[
        bool, Option("--pretrained", help="Fine-tune the name's weights.")
    ] = False,
    checkpoint: shared.Checkpoint = None,
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A model option, such as depth=8.")
    ] = None,
    recipe: Annotated[
        str | None, Option(help="The default is finetune for weights, else the model's own.")
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file that overrides the recipe.")] = None,
    steps: Count = None,
    people: Count = None,
    clips: Count = None,
    frames: Count = None,
    lr: Annotated[float | None, Option(help="Override the recipe's.")] = None,
    init_from: Annotated[
        str | None, Option(help="Warm-start from this model; '' for none.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any other field of the recipe."),
    ] = None,
    dataset: shared.Dataset = None,
    partition: shared.Partition = None,
    allow_missing: shared.AllowMissing = False,
    validation_people: Annotated[int, Option(help="Hold so many people out and score them.")] = 0,
    validate_every: Annotated[int | None, Option(help="Steps; the default is 1000.")] = None,
    save_every: Annotated[
        int | None, Option(help="Steps; the default is every five minutes.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: shared.Device = None,
    precision: Annotated[
        str | None, Option(help="float32, float16 (CUDA's default) or bfloat16.")
    ] = None,
    grad_checkpointing: Annotated[
        bool, Option("--grad-checkpointing", help="Trade time for memory.")
    ] = False,
    compile: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
    workers: Annotated[int | None, Option(help="Loader processes.")] = None,
    licence: Annotated[str | None, Option(help="Recorded with the weights.")] = None,
    push_to_hub: Annotated[
        str | None, Option(metavar="ORG/NAME", help="Publish the result.")
    ] = None,
    public: Annotated[bool, Option("--public", help="Make a new repository public.")] = False,
) -> None:
    """Train or fine-tune a model. Run the same command again to resume."""
    flags = {
        "steps": steps,
        "people": people,
        "clips": clips,
        "frames": frames,
        "lr": lr,
        "init_from": init_from,
        "validate_every": validate_every,
        "save_every": save_every,
        "precision": precision,
        "workers": workers,
        "grad_checkpointing": grad_checkpointing or None,
        "compile": compile or None,
    }
    settings = _pairs(setting) | {name: value for name, value in flags.items() if value is not None}
    gaitzoo.training.Recipe().with_options(**_pairs(setting))  # --set is for recipes alone.
    gaitzoo.train(
        model,
        data,
        out,
        pretrained=pretrained or None,
        checkpoint_path=checkpoint,
        options=_pairs(option),
        recipe=recipe,
        config=config,
        dataset=dataset,
        partition=partition,
        allow_missing=allow_missing,
        validation_people=validation_people,
        seed=seed,
        device=device,
        licence=licence,
        push_to_hub=push_to_hub,
        private=not public,
        **settings,
    )
    typer.echo(f"finished; load it as local-dir:{out}")


def _pairs(texts: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE, where a value is JSON or else plain text."""
    pairs = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"expected NAME=VALUE, got {text!r}")
        try:
            pairs[name] = json.loads(value)
        except ValueError:
            pairs[name] = value
    return pairs
