"""The conditions under which each detection setting affects a run."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from detect.errors import InputError
from detect.models.architecture import ATTENTION_BLOCKS, HEAD_LAYER_INDEX, Architecture
from launch.cache import get_cache_directory
from launch.errors import UsageError
from launch.plugins.registry import read_source
from launch.task import StateReader

if TYPE_CHECKING:
    from detect.data.dataset import Dataset
    from detect.models.weights import Weights

SPLIT_KEYS = ("data.val_share", "data.split_seed")
_ATTENTION_KEYS = tuple(
    f"model.attention_{suffix}" for suffix in ("mode", "form", "per_layer", "kernel", "reduction")
)
# The built-in blocks that take each of these settings of the `model` section.
_FORMS_BY_ARGUMENT = {
    "attention_kernel": ("eca", "cbam"),
    "attention_reduction": ("dense", "se", "cbam", "coordinate"),
}
# These affect `detect predict` or the learning curve, but not a run's weights or final scores.
_RESULT_INDEPENDENT_KEYS = (
    *("events.classes", "events.min_s", "events.max_gap_s", "prediction.batch_size"),
    "evaluation.every_epochs",
)


class DetectionSettingEffects:
    """The `launch.task.SettingEffects` of detection. It caches datasets and weights."""

    def __init__(self, keys: Collection[str], read_state: StateReader) -> None:
        """A dataset is opened only if the effect of one of `keys` depends on it."""
        self._keys = set(keys)
        self._read_state = read_state
        self._datasets: dict[tuple, Dataset] = {}
        self._weights: dict[str, Weights | None] = {}

    def list_unread(self, config: ConfigDict) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yields prefixes of the keys that `config` never reads, each with the reason."""
        model = config.model
        if not model.attention_at:
            yield _ATTENTION_KEYS, "model.attention_at is empty"
        if model.attention_per_layer:
            yield ("model.attention_form",), "model.attention_per_layer is set"
        forms = model.attention_per_layer or (model.attention_form,)
        forms_key = "attention_per_layer" if model.attention_per_layer else "attention_form"
        for argument in _FORMS_BY_ARGUMENT:
            if not any(_takes_argument(form, argument) for form in forms):
                yield (f"model.{argument}",), f"model.{forms_key} is {','.join(forms)}"
        if not model.weights:
            yield ("train.frozen_layers",), "model.weights is empty, so every layer must train"
        if not config.augment.mosaic:
            yield ("train.plain_share",), "augment.mosaic is 0"
        elif config.train.plain_share == 1:
            yield ("augment.mosaic",), "train.plain_share is 1"
        if self._keys.intersection(SPLIT_KEYS) and self._has_val_split(config):
            yield SPLIT_KEYS, f"{config.data.path} already has a val split"

    def normalize_values(self, config: ConfigDict) -> dict[str, Any]:
        """Returns replacement values by key, which are equal where the effects are equal."""
        from detect.experiment import needs_fitted_anchors
        from detect.models.weights import resolve_architecture
        from detect.ops.anchors import COCO_ANCHORS_WH
        from detect.training.train_step import compute_max_ema_decay

        weights = self._load_weights(config.model.weights)
        target, train = resolve_architecture(config.model, weights), config.train
        values = dict.fromkeys(_RESULT_INDEPENDENT_KEYS)
        values |= dict.fromkeys((*_ATTENTION_KEYS, "model.width", "model.depth"))  # in `target`
        values["model.version"] = target.layers
        values["model.attention_at"] = _normalize_attention(target)
        if not config.augment.mosaic or train.plain_share == 1:
            values |= dict.fromkeys(("augment.mosaic", "train.plain_share"))
        if "data.classes" in self._keys:
            values["data.classes"] = self._open_dataset(config).classes
        if "model.anchors" in self._keys:
            train_split = self._open_dataset(config).split("train")
            anchors_wh = weights.anchors_wh if weights else COCO_ANCHORS_WH
            values["model.anchors"] = needs_fitted_anchors(config, train_split, anchors_wh)
        if weights:
            first_new_index = _find_first_new_layer(weights.architecture, target)
            frozen_layers = target.layers[: min(train.frozen_layers, first_new_index)]
            values["train.frozen_layers"] = sum(bool(layer.channels) for layer in frozen_layers)
        if "train.ema_decay" in self._keys:
            image_count = sum(map(len, self._open_dataset(config).splits.values()))
            max_steps = train.epochs * (image_count // train.batch_size + 1)
            values["train.ema_decay"] = min(train.ema_decay, compute_max_ema_decay(max_steps))
        return values

    def _has_val_split(self, config: ConfigDict) -> bool:
        from detect.data.formats.discovery import require_data_path

        try:
            require_data_path(config.data.path)
        except InputError:  # a command that reads the dataset reports the error, on every host
            return False
        return self._open_dataset(config).holdout_pool is None

    def _open_dataset(self, config: ConfigDict) -> Dataset:
        from detect.data.dataset import open_dataset

        key = tuple(config[name] for name in ("data.path", "data.classes", *SPLIT_KEYS))
        if key not in self._datasets:
            self._datasets[key] = open_dataset(config.data, get_cache_directory())
        return self._datasets[key]

    def _load_weights(self, path: str) -> Weights | None:
        # Deferred because it imports JAX, which `list_unread` does not need.
        from launch.tasks.detect.models import load_weights_without_backend

        if path not in self._weights:
            self._weights[path] = load_weights_without_backend(path, self._read_state)
        return self._weights[path]


def _takes_argument(form: str, argument: str) -> bool:
    """Returns whether a block may take `argument`. A plug-in's source is read, but not executed."""
    if form in ATTENTION_BLOCKS:
        return form in _FORMS_BY_ARGUMENT[argument]
    try:
        source = b"".join(read_source(form).files.values())
    except UsageError:  # loading the plug-in reports the error
        return True
    return argument.encode() in source or b"detect.models" in source  # it may import a built-in


def _normalize_attention(architecture: Architecture) -> list[tuple]:
    """Returns each attention block's layer, mode and form, and the sizes that it takes."""
    if not (attention := architecture.attention):
        return []
    blocks = []
    for index, form in sorted(architecture.attention_forms.items()):
        kernel = _takes_argument(form, "attention_kernel") and attention.kernel
        reduction = _takes_argument(form, "attention_reduction") and attention.reduction
        if form == "dense" and (channel_count := architecture.layers[index].channels):
            reduction = max(channel_count // attention.reduction, 1)  # the hidden unit count
        blocks.append((index, attention.mode, form, kernel, reduction))
    return blocks


def _find_first_new_layer(source: Architecture, target: Architecture) -> int:
    """Returns the index of the first layer of `target` that `source` has no weights for."""
    source_attention_indices = source.attention.at if source.attention else ()
    target_attention_indices = target.attention.at if target.attention else ()
    for index, (old, new) in enumerate(zip(source.layers, target.layers, strict=True)):
        has_new_attention = index in {*target_attention_indices} - {*source_attention_indices}
        has_same_shape = (old.kind, old.channels) == (new.kind, new.channels)
        if has_new_attention or not has_same_shape or old.repeats < new.repeats:
            return index
    return HEAD_LAYER_INDEX
