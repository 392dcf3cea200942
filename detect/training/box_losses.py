"""The built-in box losses. Each has the signature of a plug-in: two xywh boxes give a scalar."""

from collections.abc import Callable

import jax
from jaxtyping import Array, Float

from detect.config import BOX_LOSSES
from detect.errors import InputError, format_location
from detect.ops.boxes import compute_ciou, compute_diou, compute_giou
from roadjax_common.plugins import Plugins, get_implementation


def get_box_loss(name: str, plugins: Plugins | None) -> Callable:
    """Returns the loss that `loss.box_form` names, or raises `InputError` if it is not one."""
    box_loss_fn = get_implementation("loss.box_form", name, BOX_LOSSES, plugins, InputError)
    box_xywh = jax.ShapeDtypeStruct((4,), "float32")

    def validate_output(predicted_xywh: Array, target_xywh: Array) -> None:
        loss = box_loss_fn(predicted_xywh, target_xywh)
        if (shape := getattr(loss, "shape", None)) != ():
            output = f"a {type(loss).__name__}" if shape is None else f"the shape {shape}"
            raise InputError(
                f"{format_location(box_loss_fn)}the box loss {name} returns {output} for one pair "
                "of boxes, but must return a scalar array"
            )

    jax.eval_shape(validate_output, box_xywh, box_xywh)
    return box_loss_fn


def compute_giou_loss(
    predicted_xywh: Float[Array, " 4"], target_xywh: Float[Array, " 4"]
) -> Float[Array, ""]:
    """Returns 1 - GIoU."""
    return 1 - compute_giou(predicted_xywh, target_xywh)


def compute_diou_loss(
    predicted_xywh: Float[Array, " 4"], target_xywh: Float[Array, " 4"]
) -> Float[Array, ""]:
    """Returns 1 - DIoU."""
    return 1 - compute_diou(predicted_xywh, target_xywh)


def compute_ciou_loss(
    predicted_xywh: Float[Array, " 4"], target_xywh: Float[Array, " 4"]
) -> Float[Array, ""]:
    """Returns 1 - CIoU."""
    return 1 - compute_ciou(predicted_xywh, target_xywh)
