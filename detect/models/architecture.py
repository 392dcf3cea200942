"""YOLOv5's layer tables, and the hyperparameters that define one network. It imports no JAX."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from detect.errors import InputError

STRIDES = (8, 16, 32)
HEAD_INPUT_INDICES = (17, 20, 23)  # The layer that each stride's detection head reads.
ANCHORS_PER_CELL = 3


class LayerSpec(NamedTuple):
    """One row of a layer table."""

    kind: str
    channels: int = 0  # Output channels. The tables give them at a width multiplier of 1.
    repeats: int = 0  # Bottlenecks in a C3. The tables give them at a depth multiplier of 1.
    residual: bool = False  # Whether those bottlenecks have residual connections.
    skip_index: int = -1  # The earlier layer whose output a concat appends.


_V6_LAYERS = (
    LayerSpec("stem", 64),  # 0: start of the backbone
    LayerSpec("down", 128),
    LayerSpec("c3", 128, 3, residual=True),
    LayerSpec("down", 256),
    LayerSpec("c3", 256, 6, residual=True),  # 4
    LayerSpec("down", 512),
    LayerSpec("c3", 512, 9, residual=True),
    LayerSpec("down", 1024),
    LayerSpec("c3", 1024, 3, residual=True),  # 8
    LayerSpec("sppf", 1024),
    LayerSpec("lateral", 512),  # 10: start of the neck's top-down path
    LayerSpec("up"),
    LayerSpec("concat", skip_index=6),
    LayerSpec("c3", 512, 3),  # 13
    LayerSpec("lateral", 256),
    LayerSpec("up"),
    LayerSpec("concat", skip_index=4),
    LayerSpec("c3", 256, 3),  # 17
    LayerSpec("down", 256),  # 18: start of the neck's bottom-up path
    LayerSpec("concat", skip_index=14),
    LayerSpec("c3", 512, 3),  # 20
    LayerSpec("down", 512),
    LayerSpec("concat", skip_index=10),
    LayerSpec("c3", 1024, 3),  # 23
)
_V5_OVERRIDES = {
    0: LayerSpec("focus", 64),
    4: LayerSpec("c3", 256, 9, residual=True),
    8: LayerSpec("spp", 1024),
    9: LayerSpec("c3", 1024, 3),
}
LAYER_TABLES = {
    "v6": _V6_LAYERS,
    "v5.0": tuple(_V5_OVERRIDES.get(index, layer) for index, layer in enumerate(_V6_LAYERS)),
}
HEAD_LAYER_INDEX = len(_V6_LAYERS)
ATTENTION_BLOCKS = {
    "eca": "detect.models.attention:ECABL",
    "dense": "detect.models.attention:DenseECABL",
    "se": "detect.models.attention:SqueezeExcitation",
    "cbam": "detect.models.attention:CBAM",
    "coordinate": "detect.models.attention:CoordinateAttention",
}


@dataclass(frozen=True)
class AttentionConfig:
    """The position and form of the attention blocks. Run directories store these field names."""

    at: tuple[int, ...]  # Layer indices.
    mode: str  # "replace" the layer, which must be a C3, or "add" the block after it.
    # A key of `ATTENTION_BLOCKS` or the name of a plug-in. A tuple has one for each item of `at`.
    form: str | tuple[str, ...]
    kernel: int  # The `attention_kernel` argument of the blocks that have one.
    reduction: int  # The `attention_reduction` argument of the blocks that have one.


@dataclass(frozen=True)
class Architecture:
    """A network's structure, except its class count. Run directories store these field names."""

    version: str  # A key of `LAYER_TABLES`.
    width: float  # Multiplier of the channel counts.
    depth: float  # Multiplier of the bottleneck counts.
    attention: AttentionConfig | None = None

    @property
    def layers(self) -> tuple[LayerSpec, ...]:
        """The layer table scaled by `width` and `depth`. Channels round up to a multiple of 8."""
        return tuple(
            layer._replace(
                channels=8 * math.ceil(layer.channels * self.width / 8),
                repeats=layer.repeats and max(round(layer.repeats * self.depth), 1),
            )
            for layer in LAYER_TABLES[self.version]
        )

    @property
    def attention_forms(self) -> dict[int, str]:
        """The form of each attention block, by layer index."""
        if not (attention := self.attention):
            return {}
        if isinstance(attention.form, str):
            return dict.fromkeys(attention.at, attention.form)
        return dict(zip(attention.at, attention.form, strict=True))

    @property
    def plugin_names(self) -> tuple[str, ...]:
        """The distinct attention forms that are not built in."""
        return tuple(sorted({*self.attention_forms.values()} - {*ATTENTION_BLOCKS}))


def parse_layer_index(module_name: str) -> int:
    """Returns the layer index of a top-level module: `layer_13`, `attention_13` or `head_8`."""
    kind, number = module_name.split("_")
    return HEAD_LAYER_INDEX if kind == "head" else int(number)


def sort_module_names(module_names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names of top-level modules in the order of the forward pass."""

    def get_sort_key(name: str) -> tuple:
        return parse_layer_index(name), name.startswith("attention"), len(name), name

    return tuple(sorted(module_names, key=get_sort_key))


def validate_attention_layers(layer_indices: tuple[int, ...], mode: str, version: str) -> None:
    """Raises `InputError` unless a block in that `mode` fits at each of `layer_indices`."""
    if not set(layer_indices) <= set(range(HEAD_LAYER_INDEX)):
        raise InputError(
            f"model.attention_at is {layer_indices!r}, but must have layer indices from 0 to "
            f"{HEAD_LAYER_INDEX - 1}"
        )
    c3_indices = tuple(i for i, layer in enumerate(LAYER_TABLES[version]) if layer.kind == "c3")
    if mode == "replace" and not set(layer_indices) <= set(c3_indices):
        raise InputError(
            f"model.attention_at is {layer_indices!r}, but a block can replace only {version}'s C3 "
            f"layers, {c3_indices}; set model.attention_mode=add to insert it after any layer"
        )
