"""The training step, with its loss, augmentation and input pipeline.

`step` is imported on first use, so that importing this package does not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
