"""``gaitzoo train`` and ``pretrain``."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gaitzoo
from gaitzoo.cli import shared

Out = Annotated[Path, Option(help="The run's folder, which ends as a model folder.")]
Pretrained = Annotated[bool, Option("--pretrained", help="Start from the name's weights.")]
Options = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A model option, such as depth=8.")
]
Config = Annotated[Path | None, Option(help="A TOML file that overrides the recipe.")]
Count = Annotated[int | None, Option(help="Override the recipe's.")]
Rate = Annotated[float | None, Option(help="Override the recipe's.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other field of the recipe.")
]
ValidateEvery = Annotated[int | None, Option(help="Steps; the default is 1000.")]
SaveEvery = Annotated[int | None, Option(help="Steps; the default is every five minutes.")]
Seed = Annotated[int, Option(min=0)]
Precision = Annotated[str | None, Option(help="float32, float16 (CUDA's default) or bfloat16.")]
Checkpointing = Annotated[bool, Option("--grad-checkpointing", help="Trade time for memory.")]
Compile = Annotated[bool, Option("--compile", help="Use torch.compile.")]
Workers = Annotated[int | None, Option(help="Loader processes.")]
Licence = Annotated[str | None, Option(help="Recorded with the weights.")]
Repository = Annotated[str | None, Option(metavar="ORG/NAME", help="Publish the result.")]
Public = Annotated[bool, Option("--public", help="Make a new repository public.")]

#: The flags that go to a recipe or an execution, if they are given.
_SETTINGS = ["steps", "people", "clips", "frames", "lr", "init_from", "crowd", "validate_every"]
_SETTINGS += ["save_every", "precision", "workers", "grad_checkpointing", "compile"]


def train(
    context: typer.Context,
    model: shared.Model,
    data: shared.Data,
    out: Out,
    pretrained: Pretrained = False,
    checkpoint: shared.Checkpoint = None,
    option: Options = None,
    recipe: Annotated[
        str | None, Option(help="The default is finetune for weights, else the model's own.")
    ] = None,
    config: Config = None,
    steps: Count = None,
    people: Count = None,
    clips: Count = None,
    frames: Count = None,
    lr: Rate = None,
    init_from: Annotated[
        str | None, Option(help="Warm-start from this model; '' for none.")
    ] = None,
    setting: Settings = None,
    labels: Annotated[
        Path | None, Option(help="A CSV file: predict a column of it, and not who is walking.")
    ] = None,
    target: Annotated[str | None, Option(help="That column.")] = None,
    key: shared.Key = None,
    kind: shared.Kind = None,
    dataset: shared.Dataset = None,
    partition: shared.Partition = None,
    allow_missing: shared.AllowMissing = False,
    validation_people: Annotated[int, Option(help="Hold so many people out and score them.")] = 0,
    validate_every: ValidateEvery = None,
    save_every: SaveEvery = None,
    seed: Seed = 0,
    device: shared.Device = None,
    precision: Precision = None,
    grad_checkpointing: Checkpointing = False,
    compile: Compile = False,
    workers: Workers = None,
    licence: Licence = None,
    push_to_hub: Repository = None,
    public: Public = False,
) -> None:
    """Train or fine-tune a model. Run the same command again to resume."""
    gaitzoo.training.Recipe().with_options(**_pairs(setting))  # --set is for recipes alone.
    gaitzoo.train(
        model,
        data,
        out,
        checkpoint_path=checkpoint,
        recipe=recipe,
        labels=labels,
        target=target,
        key=key,
        kind=kind,
        dataset=dataset,
        partition=partition,
        allow_missing=allow_missing,
        validation_people=validation_people,
        **_common_arguments(context.params),
    )
    typer.echo(f"finished; the model is in {out}")


def pretrain(
    context: typer.Context,
    model: shared.Model,
    motions: Annotated[Path, Option(help="A folder of CMU walks: 07.asf, 07_01.amc, ...")],
    out: Out,
    crowd: Annotated[int | None, Option(help="People to render; 50,000 take 5 GB.")] = None,
    renders: Annotated[Path | None, Option(help="Keep the crowd here, for other runs.")] = None,
    pretrained: Pretrained = False,
    option: Options = None,
    config: Config = None,
    steps: Count = None,
    people: Count = None,
    lr: Rate = None,
    setting: Settings = None,
    validate_every: ValidateEvery = None,
    save_every: SaveEvery = None,
    seed: Seed = 0,
    device: shared.Device = None,
    precision: Precision = None,
    grad_checkpointing: Checkpointing = False,
    compile: Compile = False,
    workers: Workers = None,
    licence: Licence = None,
    push_to_hub: Repository = None,
    public: Public = False,
) -> None:
    """Train a model on people who do not exist. Run the same command again to resume."""
    from gaitzoo.training.pretraining import PretrainingRecipe

    arguments = _common_arguments(context.params)
    if strays := _pairs(setting).keys() - PretrainingRecipe().to_dict().keys():
        PretrainingRecipe().with_options(**dict.fromkeys(strays))  # Names the nearest fields.
    gaitzoo.pretrain(model, motions, out, renders=renders, **arguments)
    typer.echo(f"finished; the model is in {out}")


def _common_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: flags.get(name) for name in _SETTINGS}
    return {
        **_pairs(flags["setting"]),
        **{
            name: value for name, value in given.items() if value is not None and value is not False
        },
        **{name: flags[name] for name in ("config", "seed", "device", "licence", "push_to_hub")},
        "pretrained": flags["pretrained"] or None,
        "options": _pairs(flags["option"]),
        "private": not flags["public"],
    }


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
