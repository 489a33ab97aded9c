"""Gait recognition for PyTorch: composable blocks, model factories and Hub weights."""

import lazy_loader

# Names load on first use, from the stub beside this file, so `gaitzoo --help` skips torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
