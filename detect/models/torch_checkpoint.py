"""Converts YOLOv5's PyTorch checkpoints (`.pt` files) to `Weights`."""

import math
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from detect.errors import InputError
from detect.models.architecture import HEAD_LAYER_INDEX, STRIDES, Architecture
from detect.models.torch_pickle import StubObject, load_torch_file, require_weights_file
from detect.models.weights import Weights
from detect.models.yolov5 import infer_variable_shapes
from detect.ops.batch_norm import EPSILON

_DEFAULT_TRAINING_SIZE = 640
_HEAD_NAME = f"model.{HEAD_LAYER_INDEX}"
# Every other kind of layer is a `Conv`.
_TORCH_CLASS_BY_KIND = {
    "focus": "Focus",
    "c3": "C3",
    "spp": "SPP",
    "sppf": "SPPF",
    "concat": "Concat",
    "up": "Upsample",
}
# Applied in order, these turn a PyTorch state dict key into a dotted Flax variable path.
_NAME_SUBSTITUTIONS = (
    *((rf"^{_HEAD_NAME}\.m\.{i}", f"head_{stride}") for i, stride in enumerate(STRIDES)),
    (r"^model\.", "layer_"),
    (r"\.m\.", ".bottleneck_"),
    (r"\.cv", ".conv"),
    (r"\.bn\.weight$", ".scale"),
    (r"(\.conv)?\.weight$", ".kernel"),
    (r"\.bn\.bias$", ".bias"),
    (r"^", "params."),
    (r"^params(.*)\.bn\.running_mean$", r"batch_stats\1.mean"),
    (r"^params(.*)\.bn\.running_var$", r"batch_stats\1.variance"),
)


def read_pt(path: str | PathLike) -> Weights:
    """Returns the weights in a `.pt` file, without importing torch or executing the file's code.

    Args:
        path: A detection checkpoint of YOLOv5 v4.0 or later, at any width and depth.

    Raises:
        InputError: The file is missing or corrupt, or has another kind of model.
    """
    path = Path(path).expanduser()
    require_weights_file(path)
    try:
        return _convert_checkpoint(load_torch_file(path))
    except InputError:
        raise
    except Exception as error:  # A corrupt or unrelated file can raise any exception.
        reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{path} is not a complete YOLOv5 detection model of v4.0 or later ({reason})"
        ) from None


def convert_state_dict(state_dict: dict[str, np.ndarray]) -> dict:
    """Returns a PyTorch state dict as nested float32 Flax variables, with HWIO kernels."""
    variables = {}
    for name, array in state_dict.items():
        if name.endswith(("weight", "bias", "running_mean", "running_var")):
            for pattern, replacement in _NAME_SUBSTITUTIONS:
                name = re.sub(pattern, replacement, name)
            array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
            variables[name] = np.ascontiguousarray(array, np.float32)
    return unflatten_dict(variables, sep=".")


def _walk_modules(module: StubObject, prefix: str = "") -> Iterator[tuple[str, StubObject]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        yield from _walk_modules(child, f"{prefix}{name}.")


def _convert_checkpoint(checkpoint: dict) -> Weights:
    model = checkpoint.get("ema") or checkpoint["model"]
    modules = dict(_walk_modules(model))
    state_dict = {
        prefix + name: array
        for prefix, module in modules.items()
        for name, array in (module.state["_parameters"] | module.state["_buffers"]).items()
        if array is not None
    }
    model_yaml, class_names = model.state["yaml"], model.state["names"]
    version = "v5.0" if modules["model.0."].class_name == "Focus" else "v6"
    architecture = Architecture(version, model_yaml["width_multiple"], model_yaml["depth_multiple"])
    _validate_modules(modules, architecture)
    strides = np.array(STRIDES, np.float32)[:, None, None]
    weights = Weights(
        architecture,
        classes=tuple(str(class_names[i]) for i in range(len(class_names))),
        size=_get_training_size(checkpoint.get("opt") or {}),
        anchors_wh=state_dict[f"{_HEAD_NAME}.anchors"] * strides,
        variables=convert_state_dict(state_dict),
    )
    _validate_shapes(weights)
    return weights


def _get_training_size(options: dict) -> int:
    """YOLOv5 saves `imgsz` unrounded, but trains at the next multiple of the largest stride."""
    cell_count = math.ceil(np.max(options.get("imgsz") or _DEFAULT_TRAINING_SIZE) / STRIDES[-1])
    return max(cell_count, 2) * STRIDES[-1]


def _validate_shapes(weights: Weights) -> None:
    expected_shapes, actual_shapes = (
        {(path, array.shape) for path, array in flatten_dict(variables, sep="/").items()}
        for variables in (infer_variable_shapes(weights.model), weights.variables)
    )
    if shape_mismatches := expected_shapes ^ actual_shapes:
        raise ValueError(f"its layers differ from the standard ones at {min(shape_mismatches)[0]}")


def _validate_modules(modules: dict[str, StubObject], architecture: Architecture) -> None:
    """Rejects modifications that change the outputs but not the shape of any variable."""
    for index, layer in enumerate(architecture.layers):
        module = modules[f"model.{index}."]
        expected_class = _TORCH_CLASS_BY_KIND.get(layer.kind, "Conv")
        expected_inputs = [-1, layer.skip_index] if layer.kind == "concat" else -1
        if (module.class_name, module.state["f"]) != (expected_class, expected_inputs):
            raise ValueError(f"layer {index} is not the standard {expected_class}")
    for name, module in modules.items():
        if name.endswith(".act.") and module.class_name != "SiLU":
            raise ValueError(f"it uses {module.class_name} instead of SiLU")
        if name.endswith(".bn.") and module.state["eps"] != EPSILON:
            raise ValueError(f"its batch norm has eps {module.state['eps']}")
