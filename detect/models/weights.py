"""A network's weights with their metadata, and transfer learning between architectures."""

from dataclasses import dataclass, field, replace
from itertools import compress

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from detect.data.labels import build_class_mapping
from detect.models.architecture import (
    ANCHORS_PER_CELL,
    Architecture,
    AttentionConfig,
    sort_module_names,
    validate_attention_layers,
)
from detect.models.yolov5 import FIRST_CLASS_INDEX, YOLOv5, create_model, initialize_variables
from detect.ops.anchors import COCO_ANCHORS_WH
from roadjax_common.plugins import Plugins


@dataclass(frozen=True)
class Weights:
    """A network's variables, and the metadata that inference needs."""

    architecture: Architecture
    classes: tuple[str, ...]  # Class names, in the order of the class logits.
    size: int  # Long side of the training images, in pixels.
    anchors_wh: np.ndarray  # Shape (strides, anchors, 2), in pixels.
    variables: dict  # The Flax collections `params` and `batch_stats`.
    plugins: Plugins = field(default_factory=dict)  # Only `model` needs them.

    @property
    def model(self) -> YOLOv5:
        """The Flax module that `variables` belong to."""
        return create_model(self.architecture, len(self.classes), self.plugins)


@dataclass(frozen=True)
class TransferReport:
    """What `transfer_weights` loaded. Modules have names such as `layer_13`."""

    loaded_fraction: float  # Of the target's parameters.
    random_modules: tuple[str, ...]  # Target modules with at least one randomly initialized block.
    unused_modules: tuple[str, ...]  # Source modules that the target does not have.
    new_classes: tuple[str, ...]  # Target classes that the source does not have.


def resolve_architecture(model_config: ConfigDict, pretrained: Weights | None) -> Architecture:
    """Returns the architecture that `model_config` describes.

    Args:
        model_config: The `model` section of a detection config.
        pretrained: Supplies the width and depth where they are 0. Where the version is empty, it
            supplies the version, and also the attention blocks unless `attention_at` is set.
    """
    architecture = Architecture(model_config.version, model_config.width, model_config.depth)
    if pretrained:
        defaults = pretrained.architecture
        architecture = Architecture(
            version=model_config.version or defaults.version,
            width=model_config.width or defaults.width,
            depth=model_config.depth or defaults.depth,
            attention=None if model_config.version else defaults.attention,
        )
    if not model_config.attention_at:
        return architecture
    validate_attention_layers(
        model_config.attention_at, model_config.attention_mode, architecture.version
    )
    attention = AttentionConfig(
        at=model_config.attention_at,
        mode=model_config.attention_mode,
        form=model_config.attention_per_layer or model_config.attention_form,
        kernel=model_config.attention_kernel,
        reduction=model_config.attention_reduction,
    )
    return replace(architecture, attention=attention)


def create_random_weights(
    architecture: Architecture,
    classes: tuple[str, ...],
    size: int,
    seed: int,
    plugins: Plugins | None = None,
) -> Weights:
    """Returns weights with COCO's anchors, and host variables that are initialized from `seed`."""
    key = jax.random.key(seed, impl="rbg")  # It compiles much faster than the default, Threefry.
    model = create_model(architecture, len(classes), plugins)
    variables = jax.device_get(initialize_variables(model, key))
    return Weights(architecture, classes, size, COCO_ANCHORS_WH, variables, dict(model.plugins))


def transfer_weights(source: Weights, target: Weights) -> tuple[Weights, TransferReport]:
    """Returns `target` with the anchors and the compatible blocks of `source`, and a report.

    A block is compatible if all of its variables have the same names and shapes in both. A
    detection head loads its box and objectness outputs, and those of classes with the same name.
    """
    # A path is (collection, top-level module, ..., variable name), and path[1:-1] is its block.
    source_arrays, target_arrays = flatten_dict(source.variables), flatten_dict(target.variables)
    source_class_indices = build_class_mapping(target.classes, source.classes)
    for path in source_arrays.keys() & target_arrays.keys():
        source_array, target_array = source_arrays[path], target_arrays[path]
        if path[1].startswith("head") and source_array.shape[:-1] == target_array.shape[:-1]:
            source_arrays[path] = _transfer_head_outputs(
                source_array, target_array, source_class_indices
            )
    incompatible_blocks = {
        path[1:-1]
        for path, array in target_arrays.items()
        if path not in source_arrays or source_arrays[path].shape != array.shape
    }
    loaded_arrays = {
        path: source_arrays[path] for path in target_arrays if path[1:-1] not in incompatible_blocks
    }
    unused_modules = {path[1] for path in source_arrays} - {path[1] for path in target_arrays}
    report = TransferReport(
        loaded_fraction=_count_parameters(loaded_arrays) / _count_parameters(target_arrays),
        random_modules=sort_module_names({block[0] for block in incompatible_blocks}),
        unused_modules=sort_module_names(unused_modules),
        new_classes=tuple(compress(target.classes, source_class_indices < 0)),
    )
    variables = unflatten_dict(target_arrays | loaded_arrays)
    return replace(target, variables=variables, anchors_wh=source.anchors_wh), report


def _count_parameters(arrays_by_path: dict) -> int:
    return sum(array.size for path, array in arrays_by_path.items() if path[0] == "params")


def _transfer_head_outputs(
    source: np.ndarray, target: np.ndarray, source_class_indices: np.ndarray
) -> np.ndarray:
    """`source_class_indices` has each target class's index among the source's classes, or -1."""
    source = source.reshape(*source.shape[:-1], ANCHORS_PER_CELL, -1)
    merged = target.reshape(*target.shape[:-1], ANCHORS_PER_CELL, -1).copy()
    merged[..., :FIRST_CLASS_INDEX] = source[..., :FIRST_CLASS_INDEX]
    common_classes = np.flatnonzero(source_class_indices >= 0)
    source_outputs = FIRST_CLASS_INDEX + source_class_indices[common_classes]
    merged[..., FIRST_CLASS_INDEX + common_classes] = source[..., source_outputs]
    return merged.reshape(target.shape)
