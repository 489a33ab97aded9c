"""The model families, one a file. Every file here is imported, which registers its variants."""

import importlib
import pkgutil

from gaitzoo.models.average import AverageSilhouette
from gaitzoo.models.base import GaitModel, ModelConfig
from gaitzoo.models.deepgait import DeepGait, DeepGaitConfig
from gaitzoo.models.features import FeatureExtractor
from gaitzoo.models.gaitgl import GaitGL, GaitGLConfig
from gaitzoo.models.gaitpart import GaitPart, GaitPartConfig
from gaitzoo.models.gaitset import GaitSet, GaitSetConfig
from gaitzoo.models.gat import GaT, GaTConfig
from gaitzoo.models.glgait import GLGait, GLGaitConfig
from gaitzoo.models.registry import register
from gaitzoo.models.sillang import SilLang, SilLangConfig
from gaitzoo.models.swingait import SwinGait, SwinGaitConfig

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "AverageSilhouette",
    "DeepGait",
    "DeepGaitConfig",
    "FeatureExtractor",
    "GLGait",
    "GLGaitConfig",
    "GaT",
    "GaTConfig",
    "GaitGL",
    "GaitGLConfig",
    "GaitModel",
    "GaitPart",
    "GaitPartConfig",
    "GaitSet",
    "GaitSetConfig",
    "ModelConfig",
    "SilLang",
    "SilLangConfig",
    "SwinGait",
    "SwinGaitConfig",
    "register",
]
