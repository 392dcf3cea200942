"""Driver-behavior detection with YOLOv5 and ECABL attention. `__init__.pyi` lists the public names.

They are imported on first use, so that `--help` and config errors do not wait for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
