"""The YOLOv5 network, and the decoding of its logits into boxes and scores."""

import math
from collections.abc import Callable, Container
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from detect.errors import InputError
from detect.models import layers
from detect.models.architecture import (
    ANCHORS_PER_CELL,
    ATTENTION_BLOCKS,
    HEAD_INPUT_INDICES,
    STRIDES,
    Architecture,
    LayerSpec,
)
from detect.models.attention_layer import AttentionLayer
from detect.ops.convolution import apply_convolution
from roadjax_common.plugins import Plugins, get_implementation

# The outputs of an anchor are x, y, width, height, objectness, and a logit per class.
OBJECTNESS_INDEX, FIRST_CLASS_INDEX = 4, 5
# Initialization uses only the shape. At this one, an attention block can pool at every stride.
_INITIALIZATION_SHAPE = (1, 256, 512, 3)


class DetectionHead(nn.Module):
    """Maps the features of one stride to float32 logits, by a 1×1 convolution."""

    stride: int
    class_count: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch rows columns channels"]
    ) -> Float[Array, "batch rows columns anchors outputs"]:
        output_count = FIRST_CLASS_INDEX + self.class_count
        kernel_shape = (1, 1, x.shape[-1], ANCHORS_PER_CELL * output_count)
        kernel = self.param("kernel", layers.kernel_init, kernel_shape).astype(x.dtype)
        bias = self.param("bias", self._initialize_bias)
        logits = apply_convolution(x, kernel, 1, lambda y: y + bias)
        return logits.reshape(*x.shape[:3], ANCHORS_PER_CELL, output_count)

    def _initialize_bias(self, _key: Array) -> Array:
        """YOLOv5's prior: 8 objects in a 640 px image, and a uniform class distribution."""
        objectness_logit = math.log(8 / (640 / self.stride) ** 2)
        class_logits = [math.log(0.6 / (self.class_count - 0.99))] * self.class_count
        return jnp.array([0, 0, 0, 0, objectness_logit, *class_logits] * ANCHORS_PER_CELL)


class YOLOv5(nn.Module):
    """Maps RGB images in [0, 1] to a list of `DetectionHead` logits, one for each of `STRIDES`.

    The height and width of the images must be multiples of 32. The network is in training mode if
    `batch_stats` is mutable, except for the attention blocks in `frozen_modules`.
    """

    architecture: Architecture
    class_count: int
    plugins: tuple[tuple[str, Callable], ...] = ()  # Pairs, because `jit` hashes the module.

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], frozen_modules: Container[str] = ()
    ) -> list[Array]:
        chex.assert_shape(images, (None, None, None, 3))
        attention, forms = self.architecture.attention, self.architecture.attention_forms
        is_training = self.is_mutable_collection("batch_stats")
        x, layer_outputs = images, []
        for index, layer in enumerate(self.architecture.layers):
            is_replaced = attention and index in forms and attention.mode == "replace"
            if not is_replaced:
                x = _apply_layer(layer, f"layer_{index}", x, layer_outputs)
            if attention and index in forms:
                name, form = f"attention_{index}", forms[index]
                create_block = get_attention_block(form, dict(self.plugins))
                channel_count = layer.channels if is_replaced else x.shape[-1]
                block = AttentionLayer(form, create_block, attention, channel_count, name=name)
                x = block(x, is_training and name not in frozen_modules)
            layer_outputs.append(x)
        return [
            DetectionHead(stride, self.class_count, name=f"head_{stride}")(layer_outputs[index])
            for stride, index in zip(STRIDES, HEAD_INPUT_INDICES, strict=True)
        ]


def create_model(
    architecture: Architecture, class_count: int, plugins: Plugins | None = None
) -> YOLOv5:
    """Returns the network, or raises `InputError` if `plugins` lacks one of its blocks."""
    blocks = ((name, get_attention_block(name, plugins)) for name in architecture.plugin_names)
    return YOLOv5(architecture, class_count, tuple(blocks))


def get_attention_block(form: str, plugins: Plugins | None) -> Callable:
    """Returns the callable that creates a block of that `form` from a channel count."""
    return get_implementation("model.attention_form", form, ATTENTION_BLOCKS, plugins, InputError)


def _apply_layer(layer: LayerSpec, name: str, x: Array, layer_outputs: list[Array]) -> Array:
    match layer.kind:
        case "stem":
            return layers.ConvBlock(layer.channels, kernel_size=6, stride=2, name=name)(x)
        case "focus":
            return layers.Focus(layer.channels, name=name)(x)
        case "down":
            return layers.ConvBlock(layer.channels, kernel_size=3, stride=2, name=name)(x)
        case "lateral":
            return layers.ConvBlock(layer.channels, name=name)(x)
        case "c3":
            return layers.C3(layer.channels, layer.repeats, layer.residual, name=name)(x)
        case "spp" | "sppf":
            return layers.PyramidPooling(layer.channels, name=name)(x)
        case "up":
            return layers.upsample_features(x)
        case "concat":
            return jnp.concatenate([x, layer_outputs[layer.skip_index]], -1)
    raise ValueError(f"unknown layer kind {layer.kind!r}")


@partial(jax.jit, static_argnames="model")
def initialize_variables(model: YOLOv5, key: Array) -> dict:
    """Returns the collections `params` and `batch_stats` of `model`, initialized from `key`."""
    variables = model.init(key, jnp.zeros(_INITIALIZATION_SHAPE))
    return {name: variables[name] for name in ("params", "batch_stats")}


def infer_variable_shapes(model: YOLOv5) -> dict:
    """Returns `initialize_variables` as `ShapeDtypeStruct`s, without initializing a JAX backend."""
    return jax.eval_shape(lambda: initialize_variables(model, jax.random.key(0)))


def decode_boxes(
    logits: Float[Array, "*batch 4"],
    cells_xy: Real[Array, "... 2"],
    anchors_wh: Float[Array, "... 2"],
) -> Float[Array, "*batch 4"]:
    """Returns boxes as xywh, in units of grid cells.

    center = cell + 2 * sigmoid(logits[:2]) - 0.5 and size = anchor * (2 * sigmoid(logits[2:]))**2.

    Args:
        logits: The box outputs of each anchor.
        cells_xy: Column and row of each anchor's grid cell. It broadcasts against `logits`.
        anchors_wh: Anchor sizes, in units of grid cells. It broadcasts against `logits`.
    """
    chex.assert_axis_dimension(logits, -1, 4)
    activations = 2 * nn.sigmoid(logits)
    centers_xy = cells_xy + activations[..., :2] - 0.5
    return jnp.concatenate([centers_xy, anchors_wh * activations[..., 2:] ** 2], -1)


def decode_predictions(
    logits: list[Array], anchors_wh: Float[Array, "3 3 2"]
) -> tuple[Float[Array, "boxes 4"], Float[Array, "boxes classes"]]:
    """Returns one image's candidate boxes as xywh in pixels, and objectness * class probability.

    Args:
        logits: For each stride, an array of shape (rows, columns, anchors, outputs).
        anchors_wh: Anchor sizes for each stride, in pixels.
    """
    chex.assert_shape(logits, (None, None, ANCHORS_PER_CELL, None))
    boxes_xywh, scores = [], []
    for level_logits, stride, level_anchors_wh in zip(logits, STRIDES, anchors_wh, strict=True):
        grid_shape = (*level_logits.shape[:2], 1, 1)
        cell_indices = [jax.lax.broadcasted_iota(float, grid_shape, axis) for axis in (1, 0)]
        cells_xy = jnp.concatenate(cell_indices, -1)
        box_logits = level_logits[..., :OBJECTNESS_INDEX]
        grid_boxes_xywh = decode_boxes(box_logits, cells_xy, level_anchors_wh / stride)
        boxes_xywh.append(stride * grid_boxes_xywh.reshape(-1, 4))
        flat_logits = level_logits.reshape(-1, level_logits.shape[-1])
        probabilities = nn.sigmoid(flat_logits[:, OBJECTNESS_INDEX:])
        scores.append(probabilities[:, :1] * probabilities[:, 1:])
    return jnp.concatenate(boxes_xywh), jnp.concatenate(scores)
