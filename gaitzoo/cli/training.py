"""``gaitzoo adapt``, ``train`` and ``pretrain``."""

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
Steps = Annotated[int | None, Option(help="Training steps. The default is the recipe's.")]
People = Annotated[int | None, Option(help="People in a batch. The default is the recipe's.")]
Clips = Annotated[int | None, Option(help="Clips of each person in a batch.")]
Frames = Annotated[int | None, Option(help="Frames in each training clip.")]
Rate = Annotated[float | None, Option(help="The learning rate. The default is the recipe's.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other field of the recipe.")
]
ValidateEvery = Annotated[
    int | None, Option(help="Steps between validations. The default is 1000.")
]
SaveEvery = Annotated[
    int | None, Option(help="Steps between checkpoints. The default is five minutes' worth.")
]
Seed = Annotated[int, Option(min=0)]
Precision = Annotated[str | None, Option(help="float32, float16 (CUDA's default) or bfloat16.")]
Checkpointing = Annotated[bool, Option("--grad-checkpointing", help="Trade time for memory.")]
Compile = Annotated[bool, Option("--compile", help="Use torch.compile.")]
Workers = Annotated[int | None, Option(help="Loader processes.")]
Licence = Annotated[str | None, Option(help="The licence to record with the weights.")]
Repository = Annotated[
    str | None, Option(metavar="ORG/NAME", help="Publish the result in this Hub repository.")
]
Public = Annotated[bool, Option("--public", help="Make a new repository public.")]

#: The flags that go to a recipe or an execution, if they are given.
_SETTINGS = ["steps", "people", "clips", "frames", "lr", "init_from", "crowd", "validate_every"]
_SETTINGS += ["save_every", "precision", "workers", "grad_checkpointing", "compile"]


def adapt(
    model: shared.Model,
    data: Annotated[Path, Option(help="A folder of walks, best with a folder for each person.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    labels: Annotated[
        bool | None,
        Option(help="Whether the folders name people. The default is yes if several hold walks."),
    ] = None,
    dataset: shared.Dataset = None,
    partition: shared.Partition = None,
    device: shared.Device = None,
) -> None:
    """Fit a model's last layer to walks from your cameras, without training."""
    shared.check_new_folder(out)
    loaded = gaitzoo.inference.as_model(model, device)
    adapted = gaitzoo.adapt(loaded, data, labels=labels, dataset=dataset, partition=partition)
    typer.echo(f"the model is in {gaitzoo.save_model(adapted, out)}")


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
    steps: Steps = None,
    people: People = None,
    clips: Clips = None,
    frames: Frames = None,
    lr: Rate = None,
    init_from: Annotated[
        str | None, Option(help="Warm-start from this model; '' for none.")
    ] = None,
    setting: Settings = None,
    labels: Annotated[
        Path | None, Option(help="A CSV file: predict a column of it, and not who is walking.")
    ] = None,
    target: Annotated[str | None, Option(help="The column of --labels to predict.")] = None,
    key: shared.Key = None,
    kind: shared.Kind = None,
    dataset: shared.Dataset = None,
    partition: shared.Partition = None,
    allow_missing: shared.AllowMissing = False,
    validation_people: Annotated[
        int, Option(help="How many people to hold out for validation.")
    ] = 0,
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
    crowd: Annotated[int | None, Option(help="People to render; 10,000 take 1 GB.")] = None,
    renders: Annotated[Path | None, Option(help="Keep the crowd here, for other runs.")] = None,
    pretrained: Pretrained = False,
    option: Options = None,
    config: Config = None,
    steps: Steps = None,
    people: People = None,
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
    """Train a model on rendered people. Run the same command again to resume."""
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
