"""Parameter and FLOP counts of a network, computed from its shapes without running it."""

import math
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from detect.models.architecture import parse_layer_index, sort_module_names
from detect.models.yolov5 import YOLOv5, infer_variable_shapes
from detect.ops.batch_norm import fold_variables

_BLOCK_LABELS = {
    "eca": "ECABL",
    "dense": "ECABL",
    "se": "SE",
    "cbam": "CBAM",
    "coordinate": "coordinate attention",
}


def summarize_model(model: YOLOv5, size: int) -> dict:
    """Returns the parameter counts and the GFLOPs of one forward pass, as a JSON-compatible dict.

    `fused_parameters` is the count after batch normalization is folded into the convolutions.

    Args:
        model: The network to describe.
        size: Side of the square input image, in pixels.
    """
    variables = infer_variable_shapes(model)
    folded_variables = jax.eval_shape(fold_variables, variables)
    # An attention block may have no parameters.
    attention_names = (f"attention_{index}" for index in model.architecture.attention_forms)
    folded_params = {name: {} for name in attention_names} | folded_variables["params"]
    images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    forward_pass = jax.make_jaxpr(model.apply)(folded_variables, images)
    modules = [
        {
            "name": name,
            "kind": describe_module(model, name),
            "fused_parameters": _count_parameters(folded_params[name]),
        }
        for name in sort_module_names(folded_params)
    ]
    return {
        "parameters": _count_parameters(variables["params"]),
        "fused_parameters": _count_parameters(folded_params),
        "gflops": _count_flops(forward_pass.jaxpr) / 1e9,
        "size": size,
        "class_count": model.class_count,
        "modules": modules,
    }


def _count_parameters(params: dict) -> int:
    return sum(array.size for array in jax.tree.leaves(params))


def _count_flops(jaxpr: jax.extend.core.Jaxpr) -> int:
    """Counts two operations for each multiply-add in convolutions and matrix products."""
    flop_count = 0
    for equation in jaxpr.eqns:
        nested_counts = map(_count_flops, jax.extend.core.jaxprs_in_params(equation.params))
        # Only one branch of a conditional runs, as with `jax.lax.platform_dependent`.
        flop_count += (
            max(nested_counts) if equation.primitive.name == "cond" else sum(nested_counts)
        )
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            output: Any = equation.outvars[0].aval
            flop_count += 2 * output.size * _count_terms_per_output(equation)
    return flop_count


def _count_terms_per_output(equation: jax.extend.core.JaxprEqn) -> int:
    kernel: Any = equation.invars[1].aval
    dimension_numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        (_, contracted_axes), _ = dimension_numbers
        return math.prod(kernel.shape[axis] for axis in contracted_axes)
    return kernel.size // kernel.shape[dimension_numbers.rhs_spec[0]]


def describe_module(model: YOLOv5, module_name: str) -> str:
    if module_name.startswith("head"):
        return "detection"
    if module_name.startswith("attention"):
        form = model.architecture.attention_forms[parse_layer_index(module_name)]
        return _BLOCK_LABELS.get(form, form)
    layer = model.architecture.layers[parse_layer_index(module_name)]
    depth = f", {layer.repeats} deep" if layer.repeats else ""
    return f"{layer.kind}, {layer.channels} channels{depth}"
