"""gaitzoo's models in transformers and PEFT. Importing this registers them with ``AutoModel``."""

from transformers import AutoConfig, AutoModel

from gaitzoo.hf.collator import Collator
from gaitzoo.hf.lora import lora_config
from gaitzoo.hf.model import GaitzooConfig, GaitzooModel, GaitzooOutput

AutoConfig.register(GaitzooConfig.model_type, GaitzooConfig)
AutoModel.register(GaitzooConfig, GaitzooModel)

__all__ = ["Collator", "GaitzooConfig", "GaitzooModel", "GaitzooOutput", "lora_config"]
