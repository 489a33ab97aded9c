"""Where PEFT's LoRA goes in a model."""

from typing import TYPE_CHECKING, Any

from torch import nn

from gaitzoo.errors import needs_extra

if TYPE_CHECKING:
    from peft import LoraConfig


def lora_config(model: nn.Module, **settings: Any) -> "LoraConfig":
    """Adapt the stages' linear layers, and train the head whole. The settings are PEFT's."""
    with needs_extra("hf"):
        from peft import LoraConfig

    linear = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and name.startswith("stages.")
    ]
    if not linear:
        raise ValueError("this model's stages have no linear layer for LoRA; fine-tune it whole")
    head = [name for name, _ in model.get_submodule("head").named_children()]
    ours: dict[str, Any] = {
        "target_modules": linear,
        "modules_to_save": [f"head.{name}" for name in head],
    }
    return LoraConfig(**ours | settings)
