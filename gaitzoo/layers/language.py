"""A frozen, pretrained language model that reads embeddings in place of words."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from gaitzoo.errors import WeightsError, explain_hub_error
from gaitzoo.layers.language_loading import load_without_word_table, nearest_words
from gaitzoo.layers.padding import take_frames

#: Widths that let these models be sized on the meta device with no download.
_KNOWN_WIDTHS = {"Qwen/Qwen3-Embedding-0.6B": 1024, "Qwen/Qwen3-Embedding-4B": 2560}
_FILES = ["*.json", "*.safetensors", "merges.txt", "tokenizer.model"]


class LanguageBranch(nn.Module):
    """A causal transformers model, without its word table, over frame embeddings.

    Gradients pass through it to its input. Its own weights are frozen, and are left out of
    ``state_dict`` unless they have been trained. On the meta device it stays empty until ``load``.

    Args:
        name: a Hub id or a folder.
        revision: a branch, tag or commit; loading pins it to a commit.
        dtype: what to compute in. Inputs and outputs keep their own type.
        trainable: train the language model too (Table 6).
        width: its hidden size, where that is known already.
    """

    def __init__(
        self,
        name: str = "Qwen/Qwen3-Embedding-0.6B",
        *,
        revision: str | None = None,
        dtype: torch.dtype = torch.float32,
        trainable: bool = False,
        width: int | None = None,
    ) -> None:
        super().__init__()
        self.name, self.revision, self.dtype = name, revision, dtype
        self.trainable = self.trained = trainable
        self.width = width or _KNOWN_WIDTHS.get(name, 0)
        self.model: Any = None
        self.register_state_dict_post_hook(_omit_frozen_weights)
        self.register_load_state_dict_pre_hook(_supply_frozen_weights)
        if not self.width or torch.get_default_device().type != "meta":
            self.load()

    def load(self) -> None:
        """Load the pretrained weights, if that has not happened yet."""
        if self.model is not None:
            return
        device = torch.get_default_device()
        try:
            with torch.device("cpu"):
                model = load_without_word_table(self.folder(), self.dtype)
        except Exception as error:  # The Hub's client passes on its HTTP library's own errors.
            raise WeightsError(
                f"cannot load the language model {self.name!r} ({explain_hub_error(error)}). "
                "Download it where the Hub is reachable, and pass its folder as language_model"
            ) from error
        if self.width not in (0, model.config.hidden_size):
            raise WeightsError(
                f"the language model {self.name!r} is {model.config.hidden_size} wide, "
                f"but these weights were made for one {self.width} wide"
            )
        self.width = model.config.hidden_size
        self.model = model.requires_grad_(self.trainable).to(
            "cpu" if device.type == "meta" else device
        )
        self.train(self.training)

    def folder(self) -> Path:
        """Return the language model's files, downloading them if need be."""
        from huggingface_hub import snapshot_download

        if (local := Path(self.name).expanduser()).is_dir():
            self.name, self.revision = str(local.resolve()), None
            return Path(self.name)
        folder = Path(snapshot_download(self.name, revision=self.revision, allow_patterns=_FILES))
        self.revision = folder.name
        return folder

    def nearest_words(self, tokens: Tensor) -> list[str]:
        """Name the word whose embedding is nearest, by cosine, to each of ``[N, width]``."""
        return nearest_words(self.folder(), tokens)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.model is not None:
            self.model.train(mode and self.trainable)
        return self

    def forward(self, tokens: Tensor) -> Tensor:
        """``[B, T, width]`` -> hidden states. No frame sees a later one, so none sees padding."""
        if self.model is None and tokens.is_meta:  # Only being sized.
            return tokens
        if torch.is_grad_enabled() and any(p.requires_grad for p in self.model.parameters()):
            self.trained = True  # Unfrozen by hand counts too, or saving would lose the training.
        limit = getattr(self.model.config, "max_position_embeddings", None)
        if limit and not torch.compiler.is_compiling() and tokens.shape[1] > limit:
            raise ValueError(f"{self.name} reads at most {limit} frames, got {tokens.shape[1]}")
        with _twice_differentiable():
            hidden = self.model(inputs_embeds=tokens.to(self.model.dtype), use_cache=False)
        return hidden.last_hidden_state.to(tokens.dtype)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Recompute each layer in the backward pass. transformers' own switch is off in eval()."""
        from transformers.modeling_layers import GradientCheckpointingLayer

        for layer in self.model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                vars(layer).pop("forward", None)
                if enable:
                    layer.forward = partial(_checkpointed_forward, layer)


def text_embedding(hidden: Tensor, lengths: Tensor) -> Tensor:
    """Return each clip's last hidden state at unit length: ``[B, T, C]``, ``[B]`` -> ``[B, C]``."""
    return F.normalize(take_frames(hidden, lengths[:, None] - 1)[:, 0], dim=-1)


def _checkpointed_forward(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    def run(*args: Any) -> Any:
        with _twice_differentiable():
            return type(layer).forward(layer, *args, **kwargs)

    return checkpoint(run, *args, use_reentrant=False)


def _twice_differentiable() -> AbstractContextManager[Any]:
    """Fused attention kernels have no second derivative."""
    return sdpa_kernel(SDPBackend.MATH) if torch.is_grad_enabled() else nullcontext()


def _omit_frozen_weights(
    branch: LanguageBranch, state: dict[str, Tensor], prefix: str, _: Any
) -> None:
    if not branch.trained and not torch.compiler.is_exporting():
        for key in [key for key in state if key.startswith(prefix)]:
            del state[key]


def _supply_frozen_weights(
    branch: LanguageBranch, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    if any(key.startswith(prefix) for key in state):
        branch.trained = True
    elif branch.model is not None and (branch.trainable or not branch.trained):
        state.update(branch.model.state_dict(prefix=f"{prefix}model."))
