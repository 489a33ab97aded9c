"""A gaitzoo model as a transformers ``PreTrainedModel``."""

import copy
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from huggingface_hub import snapshot_download
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from gaitzoo.distances import without_autocast
from gaitzoo.files import StrPath, as_path
from gaitzoo.losses import PartCrossEntropy, TripletLoss
from gaitzoo.models import GaitModel
from gaitzoo.models.registry import VARIANTS
from gaitzoo.zoo import create_model, save_model
from gaitzoo.zoo.factory import is_source, resolve
from gaitzoo.zoo.folder import CONFIG, MODEL_TYPE, TENSORS
from gaitzoo.zoo.table import BUNDLED_BY_TAG

#: What transformers and PEFT pass to ``from_pretrained``, and gaitzoo has no use for.
_IGNORED = {"config", "trust_remote_code", "adapter_kwargs", "name_or_path", "use_safetensors"}
_IGNORED |= {"proxies", "code_revision"}
_DOWNLOAD = {"revision", "cache_dir", "force_download", "local_files_only", "token"}


class GaitzooConfig(PreTrainedConfig):
    """What transformers keeps beside a model. Its options are ``gait_model.config``."""

    model_type = MODEL_TYPE
    num_labels: Any = None  # As given to ``AutoModel``; transformers would make up two.

    def __init__(self, **fields: Any) -> None:
        given = fields.pop("num_labels", None)
        super().__init__(**fields)
        self.num_labels = given


@dataclass
class GaitzooOutput(ModelOutput):
    """``logits`` ``[B, classes]`` are averaged over parts, and ``embeddings`` are ``[B, P, D]``."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    embeddings: Tensor | None = None


class GaitzooModel(PreTrainedModel):
    """It holds a gaitzoo model's layers under their own names, so both read the same files."""

    config_class = GaitzooConfig
    main_input_name = "clips"
    supports_gradient_checkpointing = True

    def __init__(self, model: GaitModel) -> None:
        super().__init__(GaitzooConfig())
        self._modules, self._parameters = model._modules, model._parameters
        self._buffers, self._held = model._buffers, [model]
        self.train(model.training)

    @property
    def gait_model(self) -> GaitModel:
        """The gaitzoo model, on this one's layers as they are now."""
        model = copy.copy(self._held[0])
        shared = ("_modules", "_parameters", "_buffers", "training")
        vars(model).update({name: vars(self)[name] for name in shared})
        return model

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, name: StrPath, dtype: Any = None, **options: Any
    ) -> Self:
        """Load a model folder, a Hub id or bundled weights, with ``create_model``'s options."""
        where = {key: options.pop(key) for key in _DOWNLOAD & options.keys()}
        subfolder, source = options.pop("subfolder", None) or "", str(name)
        people = getattr(options.get("config"), "num_labels", None)
        options = {k: v for k, v in options.items() if not (k in _IGNORED or k.startswith("_"))}
        if (people := options.pop("num_labels", people)) is not None:
            options["num_classes"] = people
        if as_path(name).exists():
            source = resolve(as_path(name) / subfolder)
        elif not (source in VARIANTS or source in BUNDLED_BY_TAG or is_source(source)):
            files = [PurePosixPath(subfolder, file).as_posix() for file in (CONFIG, TENSORS)]
            source = resolve(
                Path(snapshot_download(source, allow_patterns=files, **where), subfolder)
            )
        model = create_model(source, pretrained=True, **options)
        wrapped = cls(model if dtype in (None, "auto") else model.to(dtype))
        wrapped.name_or_path = wrapped.config.name_or_path = str(name)
        return wrapped

    def save_pretrained(self, folder: StrPath, **_: Any) -> None:  # type: ignore[override]
        """Write an ordinary model folder."""
        save_model(self.gait_model, folder)

    def forward(
        self, clips: Tensor, lengths: Tensor | None = None, labels: Tensor | None = None
    ) -> GaitzooOutput:
        """Embed ``[B, T, H, W]``. With ``labels``, the loss is triplet plus cross-entropy."""
        model = self.gait_model
        embeddings = model(clips, lengths)
        if labels is None:
            return GaitzooOutput(embeddings=embeddings)
        if not model.num_classes:
            raise ValueError("to train, pass num_labels=<how many people> to from_pretrained")
        with without_autocast(embeddings):
            logits = model.classify(embeddings.to(self.dtype)).float()
            loss = TripletLoss()(embeddings.float(), labels) + PartCrossEntropy()(logits, labels)
        return GaitzooOutput(loss, logits.mean(1), embeddings)

    def train(self, mode: bool = True) -> Self:
        """A frozen BatchNorm keeps its statistics too, since an adapter's files hold none."""
        nn.Module.train(self, mode)
        self.gait_model.train(mode)
        for module in self.modules():
            frozen = not any(parameter.requires_grad for parameter in module.parameters())
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and frozen:
                module.eval()
        return self

    def gradient_checkpointing_enable(self, *_: Any, **__: Any) -> None:
        self.gait_model.set_grad_checkpointing()

    def _init_weights(self, module: nn.Module) -> None:
        """The layers have their weights already."""
