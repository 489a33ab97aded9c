"""Checking tensors against a model, and putting them into it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import xxhash
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gaitzoo.errors import WeightsError, name_some
from gaitzoo.models import GaitModel, ModelConfig
from gaitzoo.models.registry import Variant

CLASSIFIER = "head.classifier.weight"
#: Tensors that are present only if a frozen language model was trained.
_OPTIONAL = "language.model."
_RANDOM_FILLS = (nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_, Tensor.uniform_)


def without_wrappers(model: nn.Module) -> nn.Module:
    """Return the module inside ``torch.compile``, DDP or ``gaitzoo.hf``, unless it is hooked."""
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"expected a model, as from gaitzoo.create_model, got {type(model).__name__}"
        )
    parallel = type(model) in (nn.DataParallel, nn.parallel.DistributedDataParallel)
    wraps = parallel or type(model).__name__ == "OptimizedModule"
    if model._forward_hooks or model._forward_pre_hooks:
        return model
    if wraps:
        return without_wrappers(next(model.children()))
    # transformers' view of a model, or PEFT's, which passes attributes on.
    theirs = type(model).__module__.startswith(("gaitzoo.hf.", "peft."))
    return getattr(model, "gait_model", model) if theirs else model


def unwrap(model: nn.Module) -> GaitModel:
    """``without_wrappers``, for jobs that need one of the zoo's models."""
    if not isinstance(model := without_wrappers(model), GaitModel):
        raise TypeError(f"expected a model from gaitzoo.create_model, got {type(model).__name__}")
    return model


def check_finite(state: Mapping[str, Tensor], source: object) -> None:
    """Refuse tensors that hold NaN or infinity, by name."""
    if broken := [key for key, tensor in state.items() if not _is_finite(tensor)]:
        raise WeightsError(f"{source} holds NaN or infinity in {name_some(broken)}")


def _is_finite(tensor: Tensor) -> bool:
    # The sum is quick, and needs no second tensor.
    return math.isfinite(tensor.sum(dtype=torch.float32)) or bool(tensor.isfinite().all())


def fingerprint(state: Mapping[str, Tensor]) -> str:
    """Hash the tensors that decide an embedding: all but the classifier and predictor."""
    digest = xxhash.xxh3_128()
    for key in sorted(state.keys() - {CLASSIFIER, "predictor.weight", "predictor.bias"}):
        digest.update(key.encode())
        tensor = state[key]
        if tensor.dtype == torch.bfloat16:  # NumPy lacks it.
            tensor = tensor.view(torch.int16)
        digest.update(tensor.numpy(force=True).ravel().data)
    return digest.hexdigest()


def on_meta_device(variant: Variant, config: ModelConfig) -> GaitModel:
    """Build a model that has shapes and no memory."""
    with torch.device("meta"), _NoRandomInit():
        return variant.build(config)


class _NoRandomInit(TorchFunctionMode):
    """Skip random draws on meta tensors, where they do nothing but import the compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_FILLS and (tensor := args[0] if args else kwargs["tensor"]).is_meta:
            return tensor
        return func(*args, **kwargs)


def check_shapes(model: GaitModel, shapes: Mapping[str, Sequence[int]], source: object) -> None:
    """Refuse tensors that do not fit the model, naming the keys that differ."""
    wanted = {
        key: list(tensor.shape)
        for key, tensor in model.state_dict().items()
        if not key.startswith(_OPTIONAL)
    }
    found = {key: list(shape) for key, shape in shapes.items() if not key.startswith(_OPTIONAL)}
    faults = {
        "missing": [key for key in wanted if key not in found],
        "unexpected": [key for key in found if key not in wanted],
        "wrong shape": [
            f"{key} is {found[key]}, not {shape}"
            for key, shape in wanted.items()
            if found.get(key, shape) != shape
        ],
    }
    if any(faults.values()):
        listed = "; ".join(f"{kind}: {name_some(keys)}" for kind, keys in faults.items() if keys)
        raise WeightsError(f"{source} does not fit {model.name} as configured. {listed}")


def fill(model: GaitModel, state: Mapping[str, Tensor], source: object) -> None:
    """Give a model on the meta device its tensors, strictly, in the model's own types."""
    check_finite(state, source)
    model.load_frozen_parts()
    # A frozen language model's parameters are not in the state dict.
    own = model.state_dict(keep_vars=True) | dict(model.named_parameters())
    # Copies, since the file behind a memory map may be overwritten while the model lives.
    owned = {
        key: tensor.to(own.get(key, tensor).dtype, copy=True, memory_format=torch.contiguous_format)
        for key, tensor in state.items()
    }
    try:
        model.load_state_dict(owned, assign=True)
    except RuntimeError as error:
        raise WeightsError(f"the weights do not fit {model.name}: {str(error)[:500]}") from None
    model.eval()
