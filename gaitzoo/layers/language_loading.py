"""Loading a causal transformers model for ``LanguageBranch``, and reading its words."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitzoo.errors import WeightsError

_WORD_TABLES = ("embed_tokens.weight", "wte.weight")


def nearest_words(folder: Path, tokens: Tensor) -> list[str]:
    """Name the word whose embedding is nearest, by cosine, to each of ``[N, width]``."""
    from safetensors import safe_open
    from transformers import AutoTokenizer

    words = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            keys = file.keys()
            for key in (key for key in keys if key.endswith(_WORD_TABLES)):
                table = F.normalize(file.get_tensor(key)[: len(words)].float(), dim=-1)
                nearest = (tokens.detach().float().cpu() @ table.T).argmax(1)
                return [str(words.decode([index])) for index in nearest.tolist()]
    raise WeightsError(f"{folder} has no word table")


def load_without_word_table(folder: Path, dtype: torch.dtype) -> Any:
    """Load a model that is given embeddings, and so needs no table of its own."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not causal or type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise ValueError(f"{config.model_type} is not a causal model, so it would read padding")
    family: Any = transformers.MODEL_MAPPING[type(config)]

    def without_table(self: Any, config: Any) -> None:
        family.__init__(self, config)
        self.set_input_embeddings(None)

    # transformers builds on the meta device, so the dropped table is never allocated.
    members = {
        "__init__": without_table,
        "__module__": family.__module__,
        "_keys_to_ignore_on_load_unexpected": ["embed_tokens", "lm_head", "wte"],
    }
    headless: Any = type(family.__name__, (family,), members)
    model, report = headless.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its files lack {len(missing)} tensors, such as {missing[0]}")
    model.__class__ = family  # The importable class, so that the model pickles.
    return model
