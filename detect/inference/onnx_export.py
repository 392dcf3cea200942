"""ONNX export. jax2onnx converts the network, and ONNX's NonMaxSuppression operator does NMS."""

import json
from collections.abc import Callable
from functools import partial, reduce
from importlib.metadata import version
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
import jax2onnx
import onnx
from jaxtyping import Array, Float

from detect.data.images import PADDING_GRAY
from detect.errors import InputError
from detect.inference.detector import Detector, predict_candidates
from detect.inference.letterbox import list_input_sides
from detect.models.architecture import STRIDES
from detect.models.attention_layer import AttentionLayer

_OPSET, _IR_VERSION = 21, 10
_BLOCK_SIZE = STRIDES[-1]
_BLOCKS_SHAPE = f"1, rows, {_BLOCK_SIZE}, columns, {_BLOCK_SIZE}, 3"

# jax2onnx cannot constrain a dynamic dimension to a multiple of 32, so the network is traced on an
# input that is split into blocks of 32×32 pixels.
_PREPROCESSING_GRAPH = """
preprocessing (uint8[1, height, width, 3] pixels)
    => (float[1, rows, {block_size}, columns, {block_size}, 3] blocks)
<int64[1] one = {{1}}, int64[1] three = {{3}}, int64[1] block_size = {{{block_size}}},
 int64[1] inferred = {{-1}}>
{{
    height = Shape <start = 1, end = 2> (pixels)
    rows = Div(height, block_size)
    shape = Concat <axis = 0> (one, rows, block_size, inferred, block_size, three)
    float_pixels = Cast <to = 1> (pixels)
    blocks = Reshape(float_pixels, shape)
}}
"""
# Each row of NonMaxSuppression's output is (batch index, class index, box index).
_NMS_GRAPH = """
nms (float[1, candidates, 4] candidate_boxes, float[1, candidates, {class_count}] candidate_scores)
    => (float[detections, 4] boxes_xyxy, float[detections] scores, int64[detections] classes)
<int64[1] max_boxes = {{{max_boxes}}}, float[1] max_iou = {{{max_iou:.9f}}},
 float[1] min_score = {{{min_score:.9f}}}, float masked_score = {{-1}}, int64[1] last_axis = {{-1}},
 int64 batch_index = {{0}}, int64 class_column = {{1}}, int64 box_column = {{2}}>
{{
    max_scores = ReduceMax(candidate_scores, last_axis)
    is_top_class = Equal(candidate_scores, max_scores)
    top_class_scores = Where(is_top_class, candidate_scores, masked_score)
    scores_by_class = Transpose <perm = [0, 2, 1]> (top_class_scores)
    selected = NonMaxSuppression(candidate_boxes, scores_by_class, max_boxes, max_iou, min_score)
    selected_scores = GatherND(scores_by_class, selected)
    selected_count = Shape(selected_scores)
    output_count = Min(selected_count, max_boxes)
    scores, order = TopK(selected_scores, output_count)
    ranked = Gather(selected, order)
    classes = Gather <axis = 1> (ranked, class_column)
    box_indices = Gather <axis = 1> (ranked, box_column)
    image_boxes = Gather(candidate_boxes, batch_index)
    boxes_xyxy = Gather(image_boxes, box_indices)
}}
"""


def convert_to_onnx(detector: Detector) -> onnx.ModelProto:
    """Returns an ONNX model that maps one letterboxed image to its detections after NMS.

    The thresholds of `detector.config.prediction` become constants of the graph.

    Raises:
        InputError: jax2onnx cannot convert an attention plug-in.
    """

    def run_network(blocks: Float[Array, "1 rows block columns block 3"]) -> tuple[Array, Array]:
        pixels = blocks.reshape(1, _BLOCK_SIZE * blocks.shape[1], _BLOCK_SIZE * blocks.shape[3], 3)
        anchors_wh = jnp.asarray(detector.weights.anchors_wh)
        return predict_candidates(detector.weights.model, detector.variables, anchors_wh, pixels)

    blocks = jax.ShapeDtypeStruct(jax.export.symbolic_shape(_BLOCKS_SHAPE), jnp.float32)
    if plugin_names := detector.weights.architecture.plugin_names:
        try:
            with nn.intercept_methods(_trace_plugin_layers(run_network, blocks, plugin_names)):
                network = _convert_network(run_network, blocks)
        except Exception as error:  # Each of jax2onnx's converters raises its own types.
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"the attention plug-in {', '.join(plugin_names)} cannot be exported with a "
                f"dynamic height and width ({type(error).__name__}: {reason}); use only "
                "operations that jax2onnx converts, and no slice whose size depends on the input's"
            ) from error
    else:
        network = _convert_network(run_network, blocks)
    network.ir_version = _IR_VERSION
    preprocessing = _parse_graph(_PREPROCESSING_GRAPH.format(block_size=_BLOCK_SIZE))
    thresholds = detector.config.prediction.to_dict()
    nms = _parse_graph(_NMS_GRAPH.format(class_count=len(detector.classes), **thresholds))
    model = reduce(_merge_models, (preprocessing, network, nms))
    model.producer_name, model.producer_version = "roadjax", version("roadjax")
    onnx.helper.set_model_props(model, build_onnx_metadata(detector))
    onnx.checker.check_model(model)
    return model


def _trace_plugin_layers(
    run_network: Callable, blocks: jax.ShapeDtypeStruct, plugin_names: tuple[str, ...]
) -> Callable:
    """Returns a Flax interceptor that evaluates each plug-in's layer from its jaxpr.

    While jax2onnx traces, it replaces functions of JAX and Flax with ones that accept fewer
    arguments and ignore the mode that `AttentionLayer` sets. It does not affect an existing jaxpr.
    """
    layers_and_inputs = {}

    def record_layer(call_method: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        layer = context.module
        is_layer_call = isinstance(layer, AttentionLayer) and context.method_name == "__call__"
        if is_layer_call and layer.form in plugin_names:
            features = jax.ShapeDtypeStruct(args[0].shape, args[0].dtype)
            layers_and_inputs[layer.path] = layer.clone(), layer.variables, features
        return call_method(*args, **kwargs)

    with nn.intercept_methods(record_layer):
        jax.eval_shape(partial(run_network), blocks)  # `partial` keeps this trace out of the cache.
    jaxprs = {
        path: jax.make_jaxpr(partial(layer.apply, variables, is_training=False))(features)
        for path, (layer, variables, features) in layers_and_inputs.items()
    }

    def evaluate_jaxpr(call_method: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        if context.method_name == "__call__" and (jaxpr := jaxprs.get(context.module.path)):
            return jax.extend.core.jaxpr_as_fun(jaxpr)(args[0])[0]
        return call_method(*args, **kwargs)

    return evaluate_jaxpr


def _convert_network(function: Callable, blocks: jax.ShapeDtypeStruct) -> onnx.ModelProto:
    output_names = ["candidate_boxes", "candidate_scores"]
    return jax2onnx.to_onnx(
        function, [blocks], opset=_OPSET, input_names=["blocks"], output_names=output_names
    )


def _parse_graph(graph_text: str) -> onnx.ModelProto:
    header = f'<ir_version: {_IR_VERSION}, opset_import: ["" : {_OPSET}]>'
    return onnx.parser.parse_model(header + graph_text)


def _merge_models(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """Connects the outputs of `first` to the inputs of `second`, in order."""
    second = onnx.compose.add_prefix(second, f"{second.graph.name}/", rename_outputs=False)
    connections = zip(first.graph.output, second.graph.input, strict=True)
    io_map = [(source.name, destination.name) for source, destination in connections]
    return onnx.compose.merge_models(first, second, io_map)


def build_onnx_metadata(detector: Detector) -> dict[str, str]:
    """Returns the exported model's metadata. Every value except `input` and `output` is JSON."""
    prediction = detector.config.prediction
    values = {
        "classes": detector.classes,
        "size": detector.size,
        "frame_sides": list_input_sides(detector.size),
        "padding_value": PADDING_GRAY,
        **{name: prediction[name] for name in ("min_score", "max_iou", "max_boxes")},
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()} | {
        "input": (
            "pixels: uint8 RGB from 0 to 255, NHWC, 1 x height x width x 3. Height and width are "
            f"any multiples of {_BLOCK_SIZE}. To match roadjax, resize the image's long side to "
            "`size` (bilinear, antialiased). Then pad each axis symmetrically with "
            "`padding_value`, to the smallest of `frame_sides` that contains the image."
        ),
        "output": (
            "After NMS, in descending order of score. boxes_xyxy: left, top, right and bottom in "
            "the input's pixels, not clipped. scores: from 0 to 1. classes: indices into `classes`."
        ),
    }
