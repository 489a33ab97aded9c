"""Jobs on embeddings: galleries, identification and scoring a dataset."""

import lazy_loader

# Lazy, so that a command imports only its own job.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
