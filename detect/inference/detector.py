"""Inference from images to boxes: letterboxing, the folded network, decoding and NMS."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Real, UInt8
from ml_collections import ConfigDict
from more_itertools import chunked

from detect.config import default_config
from detect.errors import InputError
from detect.inference.letterbox import (
    ImageLike,
    LetterboxedImage,
    SizeWH,
    crop_to_input_shape,
    letterbox_image,
    list_input_shapes,
    select_input_shape,
)
from detect.models.architecture import STRIDES
from detect.models.weights import Weights
from detect.models.yolov5 import YOLOv5, decode_predictions
from detect.ops.batch_norm import fold_variables
from detect.ops.boxes import convert_to_xyxy
from detect.ops.compilation import jit_network
from detect.ops.nms import NmsConfig, NmsOutput, apply_nms


class Detections(NamedTuple):
    """The detections in one image, in descending order of score."""

    boxes_xyxy: np.ndarray  # Shape (detections, 4), in the pixels of the original image.
    scores: np.ndarray
    classes: np.ndarray  # Indices into `Detector.classes`.


def predict_candidates(
    model: YOLOv5,
    variables: dict,
    anchors_wh: Float[Array, "3 3 2"],
    pixels: Real[Array, "batch height width 3"],
) -> tuple[Float[Array, "batch boxes 4"], Float[Array, "batch boxes classes"]]:
    """Returns each anchor's box as xyxy in input pixels, and its class scores, before NMS.

    Args:
        model: The network.
        variables: The result of `fold_variables`. The network runs in the dtype of its kernels.
        anchors_wh: Anchor sizes for each stride, in pixels.
        pixels: RGB images with values in [0, 255].
    """
    chex.assert_shape(pixels, (None, None, None, 3))
    dtype = variables["params"]["layer_1"]["kernel"].dtype
    logits: Any = model.apply(variables, (pixels / 255).astype(dtype))
    boxes_xywh, scores = jax.vmap(decode_predictions, (0, None))(logits, anchors_wh)
    return convert_to_xyxy(boxes_xywh), scores


def trace_input_shapes(weights: Weights) -> None:
    """Traces inference at each input shape of a `Detector`, to raise any error of a plug-in."""
    variables = jax.eval_shape(fold_variables, weights.variables)
    for width, height in list_input_shapes(weights.size):
        images = jax.ShapeDtypeStruct((1, height, width, 3), jnp.float32)
        jax.eval_shape(weights.model.apply, variables, images)


@partial(jit_network, static_argnames=("model", "nms_configs", "input_shapes"))
def _detect_batch(
    model: YOLOv5,
    nms_configs: tuple[NmsConfig, ...],
    input_shapes: tuple[SizeWH, ...],
    variables: dict,
    anchors_wh: Float[Array, "3 3 2"],
    pixels: UInt8[Array | np.ndarray, "batch size size 3"],
    shape_index: chex.Numeric,
) -> list[NmsOutput]:
    """Runs on the top-left `input_shapes[shape_index]` of `pixels`. All shapes compile together."""

    def detect_at_shape(width: int, height: int) -> list[NmsOutput]:
        candidates = predict_candidates(
            model, variables, anchors_wh, jnp.asarray(pixels)[:, :height, :width]
        )
        return [jax.vmap(partial(apply_nms, config=config))(*candidates) for config in nms_configs]

    return jax.lax.switch(shape_index, [partial(detect_at_shape, *wh) for wh in input_shapes])


class Detector:
    """Detects objects in one image when called, or in many with `stream`.

    Args:
        weights: The network to run.
        size: Long side of the network's input, in pixels. 0 selects `weights.size`.
        config: A detection config, of which the `prediction` and `evaluation` sections are read.
            None selects the defaults.

    Raises:
        InputError: `size` is negative or not a multiple of 32.
    """

    def __init__(self, weights: Weights, size: int = 0, config: ConfigDict | None = None) -> None:
        self.weights, self.classes, self.size = weights, weights.classes, size or weights.size
        self.config = config or default_config()
        if self.size < 0 or self.size % STRIDES[-1]:
            raise InputError(f"the size is {self.size}, but must be a multiple of {STRIDES[-1]}")
        self.variables = _build_inference_variables(weights, self.config.prediction.precision)
        self._model, self._anchors_wh = weights.model, jax.device_put(weights.anchors_wh)

    def __call__(self, image: ImageLike) -> Detections:
        """Returns the detections in a PIL image, or in a uint8 array in RGB, RGBA or grayscale."""
        return next(self._predict_batches([image], batch_size=1, sizes_wh=()))

    def stream(
        self, images: Iterable[ImageLike], sizes_wh: Iterable[SizeWH] = ()
    ) -> Iterator[Detections]:
        """Yields the detections in each image, in order and in constant memory.

        Args:
            images: PIL images, or uint8 arrays in RGB, RGBA or grayscale.
            sizes_wh: The expected image sizes. They limit which input shapes are compiled, and do
                not affect the detections.
        """
        return self._predict_batches(images, self._get_batch_size(), sizes_wh)

    def stream_for_scoring(
        self, images: Iterable[ImageLike], sizes_wh: Iterable[SizeWH], square_only: bool = False
    ) -> Iterator[tuple[Detections, Detections]]:
        """Yields each image's detections for mAP, and those that `stream` yields for it.

        One forward pass on the image padded to a square serves both NMS configs. An image that
        `stream` pads to another shape takes a second pass, unless `square_only` is set.
        """
        size, batch_size, nms_config = self.size, self._get_batch_size(), self._build_nms_config()
        evaluation = self.config.evaluation
        map_nms_config = NmsConfig(
            evaluation.min_score, evaluation.max_iou, nms_config.max_boxes, multi_label=True
        )
        square_shapes = {(size, size)}
        other_shapes = {select_input_shape(wh, size) for wh in sizes_wh} - square_shapes

        def dispatch_passes(
            batch: list[LetterboxedImage],
        ) -> Iterator[tuple[Detections, Detections]]:
            map_detections, predictions = self._dispatch_batch(
                batch, batch_size, (map_nms_config, nms_config), square_shapes
            )
            if _is_cpu_backend() and not square_only:
                cropped_batch = list(map(crop_to_input_shape, batch))
                if cropped_batch[0].input_wh not in square_shapes:
                    [predictions] = self._dispatch_batch(
                        cropped_batch, batch_size, (nms_config,), other_shapes
                    )
            return zip(map_detections, predictions, strict=True)

        square_images = (letterbox_image(image, size, square=True) for image in images)
        return _chain_with_prefetch(map(dispatch_passes, chunked(square_images, batch_size)))

    def _get_batch_size(self) -> int:
        return 1 if _is_cpu_backend() else self.config.prediction.batch_size

    def _build_nms_config(self) -> NmsConfig:
        prediction = self.config.prediction
        return NmsConfig(
            prediction.min_score, prediction.max_iou, prediction.max_boxes, multi_label=False
        )

    def _predict_batches(
        self, images: Iterable[ImageLike], batch_size: int, sizes_wh: Iterable[SizeWH]
    ) -> Iterator[Detections]:
        size, square = self.size, not _is_cpu_backend()  # The images of a batch need one shape.
        shapes = {(size, size)} if square else {select_input_shape(wh, size) for wh in sizes_wh}
        nms_configs = (self._build_nms_config(),)
        batches = chunked((letterbox_image(image, size, square) for image in images), batch_size)
        return _chain_with_prefetch(
            self._dispatch_batch(batch, batch_size, nms_configs, shapes)[0] for batch in batches
        )

    def _dispatch_batch(
        self,
        batch: list[LetterboxedImage],
        batch_size: int,
        nms_configs: tuple[NmsConfig, ...],
        expected_shapes: set[SizeWH],
    ) -> list[Iterator[Detections]]:
        """Starts one forward pass. Each NMS config's iterator blocks only when it is read."""
        width, height = input_wh = batch[0].input_wh
        is_expected = input_wh in expected_shapes
        shapes = tuple(sorted(expected_shapes if is_expected else list_input_shapes(self.size)))
        pixels = np.zeros((batch_size, self.size, self.size, 3), np.uint8)
        np.stack([image.pixels for image in batch], out=pixels[: len(batch), :height, :width])
        inputs = self.variables, self._anchors_wh, pixels, shapes.index(input_wh)
        outputs = _detect_batch(self._model, nms_configs, shapes, *inputs)
        return [_collect_detections(batch, output) for output in jax.copy_to_host_async(outputs)]


def _build_inference_variables(weights: Weights, kernel_dtype: str) -> dict:
    """Folds batch normalization, casts the kernels, and transfers the result to the device."""
    variables = fold_variables(jax.device_get(weights.variables))
    params, dtype = flatten_dict(variables["params"]), jnp.dtype(kernel_dtype)
    architecture = weights.architecture
    plugin_modules = {  # They run in float32.
        f"attention_{index}"
        for index, form in architecture.attention_forms.items()
        if form in architecture.plugin_names
    }
    kernels = {
        path: array.astype(dtype)
        for path, array in params.items()
        if path[-1] == "kernel" and path[0] not in plugin_modules
    }
    return jax.device_put(variables | {"params": unflatten_dict(params | kernels)})


def _chain_with_prefetch[T](batches: Iterable[Iterable[T]]) -> Iterator[T]:
    """Starts each batch before it yields the previous one, so that the device is never idle."""
    previous_batch: Iterable[T] = ()
    for batch in batches:
        yield from previous_batch
        previous_batch = batch
    yield from previous_batch


def _is_cpu_backend() -> bool:
    """On a CPU, batching only adds cache misses, and run time is proportional to padded area."""
    return jax.default_backend() == "cpu"


def _collect_detections(batch: list[LetterboxedImage], output: NmsOutput) -> Iterator[Detections]:
    rows = zip(batch, *jax.device_get(output), strict=False)  # The last batch may be padded.
    for image, boxes_xyxy, scores, classes, count in rows:
        boxes_xyxy = image.restore_boxes(boxes_xyxy[:count])
        # Clipping leaves no area to a box that is entirely in the padding.
        has_area = (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(1)
        yield Detections(boxes_xyxy[has_area], scores[:count][has_area], classes[:count][has_area])
