"""Reads the tensors and plain data of a PyTorch file, without torch and without executing its code.

Each class on the allowlist is unpickled as a `StubObject`. Any other global name is rejected.
"""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from detect.errors import InputError
from roadjax_common.lfs import reject_lfs_pointer

_STORAGE_DTYPES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Long": "<i8", "Int": "<i4"}
_STUBBED_CLASSES = re.compile(
    r"((yolov5\.)?models\.(common|yolo)|torch\.nn\.modules\.\w+)\.\w+|torch\.(Size|device)"
    # The only layer that ultralytics/yolov5 imports from the `ultralytics` package.
    r"|ultralytics\.nn\.modules\.conv\.Concat"
    # A training checkpoint also holds metrics and command-line options.
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(_reconstruct|scalar))|_codecs\.encode"
    r"|pathlib(\._local)?\.(Posix|Windows)Path|(__builtin__|builtins)\.set"
)


class StubObject:
    """Holds the pickled `state` of an instance of the class `class_name`, and has no behavior."""

    class_name = ""
    state: Any = None

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: Any
) -> np.ndarray:
    byte_strides = [stride * storage.itemsize for stride in strides]
    # The constructor checks that the view is within the bounds of the storage.
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        (pickle_name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(archive.open(pickle_name))
        self._archive, self._directory = archive, pickle_name.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> Any:
        """Returns new functions and classes, because a pickle can set attributes on them."""
        qualified_name = f"{module}.{name}"
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        if qualified_name == "torch._utils._rebuild_tensor_v2":
            return lambda *args: _rebuild_tensor(*args)
        if qualified_name == "torch._utils._rebuild_parameter":
            return lambda array, *_: array
        if module == "torch" and name.removesuffix("Storage") in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name.removesuffix("Storage")]
        if _STUBBED_CLASSES.fullmatch(qualified_name):
            return type("StubObject", (StubObject,), {"class_name": name})
        raise InputError(
            f"{self._archive.filename} references {qualified_name!r}, which is not part of a "
            "YOLOv5 model, so it was rejected; give weights from ultralytics/yolov5, v4.0 or later"
        )

    def persistent_load(self, persistent_id: Any) -> np.ndarray:
        _, dtype, key, *_ = persistent_id
        return np.frombuffer(self._archive.read(f"{self._directory}data/{key}"), dtype)


def require_weights_file(path: Path) -> None:
    """Raises `InputError` if `path` is not a file, or is a Git LFS pointer."""
    if not path.is_file():
        raise InputError(f"no weights at {path}; give a YOLOv5 .pt file or a run directory")
    reject_lfs_pointer(path, InputError)


def load_torch_file(path: Path) -> Any:
    """Returns the object that `torch.save` wrote to `path`, with NumPy arrays for its tensors."""
    with zipfile.ZipFile(path) as archive:
        return _RestrictedUnpickler(archive).load()
