"""Writes weights in the layout of a YOLOv5 checkpoint, without torch."""

import pickle
import re
import zipfile
from dataclasses import dataclass, field

import numpy as np
from flax.traverse_util import flatten_dict

from detect.models.architecture import HEAD_LAYER_INDEX, STRIDES, Architecture
from detect.models.yolov5 import YOLOv5, infer_variable_shapes
from detect.ops.anchors import COCO_ANCHORS_WH

ARCHITECTURE = Architecture("v6", 0.125, 0.33)
_LAYER_CLASSES = {
    "c3": "models.common.C3",
    "sppf": "models.common.SPPF",
    "up": "torch.nn.modules.upsampling.Upsample",
}
_TORCH_NAMES = {
    "kernel": "conv.weight",
    "scale": "bn.weight",
    "bias": "bn.bias",
    "mean": "bn.running_mean",
    "variance": "bn.running_var",
}


@dataclass
class _Module:
    class_name: str = "models.common.Conv"
    attributes: dict = field(default_factory=lambda: {"eps": 1e-3})
    children: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)

    def add_tensor(self, dotted_name, array):
        name, _, remainder = dotted_name.partition(".")
        if remainder:
            self.children.setdefault(name, _Module()).add_tensor(remainder, array)
        else:
            self.tensors[name] = array


def _encode_value(value, storages):
    """Returns pickle opcodes that push `value`, and appends its arrays to `storages`."""
    if isinstance(value, _Module):
        state = {"_modules": value.children, "_parameters": value.tensors, "_buffers": {}}
        module_name, _, name = value.class_name.rpartition(".")
        instance = f"c{module_name}\n{name}\n(tR".encode()
        return instance + _encode_value(state | value.attributes, storages) + pickle.BUILD
    if isinstance(value, np.ndarray):
        storages.append(array := np.ascontiguousarray(value, "<f4"))
        storage = f"(Vstorage\nctorch\nFloatStorage\nV{len(storages) - 1}\ntQ".encode()
        layout = (0, array.shape, tuple(stride // 4 for stride in array.strides))
        arguments = b"".join(_encode_value(argument, storages) for argument in layout)
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + arguments + b"tR"
    if isinstance(value, dict):
        items = (_encode_value(part, storages) for item in value.items() for part in item)
        return pickle.MARK + b"".join(items) + pickle.DICT
    return pickle.dumps(value, protocol=0).removesuffix(pickle.STOP)


def _convert_name(path):
    _, *modules, leaf = path
    if modules[0].startswith("head"):
        index = STRIDES.index(int(modules[0].removeprefix("head_")))
        return f"model.{HEAD_LAYER_INDEX}.m.{index}.{leaf.replace('kernel', 'weight')}"
    name = ".".join(modules).replace("layer_", "model.").replace("bottleneck_", "m.")
    return f"{re.sub(r'conv(?=\d)', 'cv', name)}.{_TORCH_NAMES[leaf]}"


def write_checkpoint(path, concat_class="models.common.Concat", imgsz=640):
    """Writes a detector of `phone` and `drinking` whose weights are all 1."""
    layers = {}
    for index, layer in enumerate(ARCHITECTURE.layers):
        if layer.kind == "concat":
            layers[str(index)] = _Module(concat_class, {"f": [-1, layer.skip_index]})
        else:
            layers[str(index)] = _Module(
                _LAYER_CLASSES.get(layer.kind, _Module.class_name), {"f": -1}
            )
    attributes = {
        "yaml": {"width_multiple": ARCHITECTURE.width, "depth_multiple": ARCHITECTURE.depth},
        "names": ["phone", "drinking"],
    }
    model = _Module("models.yolo.DetectionModel", attributes, {"model": _Module(children=layers)})
    shapes = infer_variable_shapes(YOLOv5(ARCHITECTURE, class_count=2))
    for variable_path, variable in flatten_dict(shapes).items():
        array = np.ones(variable.shape)
        array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
        model.add_tensor(_convert_name(variable_path), array)
    model.add_tensor(
        f"model.{HEAD_LAYER_INDEX}.anchors", COCO_ANCHORS_WH / np.reshape(STRIDES, (-1, 1, 1))
    )
    storages = []
    pickle_bytes = _encode_value({"model": model, "opt": {"imgsz": imgsz}}, storages) + pickle.STOP
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle_bytes)
        for key, array in enumerate(storages):
            archive.writestr(f"model/data/{key}", array.tobytes())
    return path
