"""From masks to aligned clips, and from folders of people to training batches."""

import lazy_loader

# Lazy, so that `prepare` and its workers start without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
