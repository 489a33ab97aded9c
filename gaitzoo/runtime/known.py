"""Which modules the runtime knows well enough to rewrite."""

from collections.abc import Iterator

from torch import nn

from gaitzoo.layers import LanguageBranch
from gaitzoo.models import GaitModel
from gaitzoo.models.stock import is_altered, is_patched

#: torch's layers that treat each token alike, in evaluation mode.
TOKEN_LAYERS = frozenset(
    [nn.Identity, nn.Dropout, nn.Linear, nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.LayerNorm]
)
#: And those that treat each image of a batch apart.
IMAGE_LAYERS = frozenset(
    [nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d, nn.Upsample, nn.GroupNorm, nn.Dropout2d]
)
BATCH_NORMS = frozenset([nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm])
_TORCH = TOKEN_LAYERS | IMAGE_LAYERS | BATCH_NORMS | {nn.Sequential, nn.Conv1d}


class Known:
    """Answers for one look at a model, since classes can be patched at any time."""

    def __init__(self) -> None:
        self._classes: dict[type, bool] = {}
        self._whole: dict[nn.Module, bool] = {}

    def __call__(self, module: nn.Module) -> bool:
        """Say whether this module runs the code that we know, whatever its children do."""
        if (cls := type(module)) not in self._classes:
            stock = _stock_class(cls)
            self._classes[cls] = stock is not None and not is_patched(stock)
        return self._classes[cls] and not is_altered(module)

    def throughout(self, module: nn.Module) -> bool:
        """Say whether this module and all that it holds are known."""
        if type(module) is LanguageBranch:  # It runs as it is, so it need only be at rest.
            held = list(module.modules())[1:]
            return self(module) and not any(is_altered(part) or part.training for part in held)
        if module not in self._whole:
            self._whole[module] = self(module) and all(map(self.throughout, children(module)))
        return self._whole[module]


def children(module: nn.Module) -> Iterator[nn.Module]:
    """``module.children()``, with one that is held twice given twice."""
    return (child for child in module._modules.values() if child is not None)


def _stock_class(cls: type) -> type | None:
    if cls in _TORCH or cls.__module__.startswith(("gaitzoo.layers.", "gaitzoo.models.")):
        return cls
    # A user's model that only assembles its parts runs the code of the family that it extends.
    assembles = not any(
        name != "__init__" and (callable(value) or isinstance(value, property))
        for name, value in vars(cls).items()
    )
    if issubclass(cls, GaitModel) and assembles and len(cls.__bases__) == 1:
        return _stock_class(cls.__bases__[0])
    return None
