import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detect.config import BOX_LOSSES
from detect.errors import InputError
from detect.training.box_losses import get_box_loss

# Equal squares with an intersection of 1, a union of 7 and a 3×3 enclosing box; disjoint boxes with
# a union of 3 and a 5×1 enclosing box; and identical boxes.
PREDICTED_XYWH = np.float32([[1, 1, 2, 2], [0.5, 0.5, 1, 1], [3, 4, 5, 6]])
TARGET_XYWH = np.float32([[2, 2, 2, 2], [4, 0.5, 2, 1], [3, 4, 5, 6]])
ASPECT_PENALTY = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("giou", [6 / 7 + 2 / 9, 1 + 2 / 5, 0]),
        ("diou", [6 / 7 + 2 / 18, 1 + 3.5**2 / 26, 0]),
        ("ciou", [6 / 7 + 2 / 18, 1 + 3.5**2 / 26 + ASPECT_PENALTY**2 / (1 + ASPECT_PENALTY), 0]),
    ],
)
def test_loss_matches_hand_computed_values(name, expected):
    losses = jax.jit(jax.vmap(get_box_loss(name, None)))(PREDICTED_XYWH, TARGET_XYWH)
    np.testing.assert_allclose(losses, expected, atol=1e-6)


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_gradient_is_finite_for_every_pair_of_degenerate_boxes(name):
    boxes_xywh = np.float32([[1, 1, 0, 0], [1, 1, 0, 3], [1, 1, 3, 0], [5, 5, 0, 0], [1, 1, 2, 2]])
    pairs = np.repeat(boxes_xywh, 5, 0), np.tile(boxes_xywh, (5, 1))
    chex.assert_tree_all_finite(
        jax.jit(jax.vmap(jax.value_and_grad(get_box_loss(name, None))))(*pairs)
    )


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        ({"l1.py:loss": lambda a, b: jnp.abs(a - b)}, r"l1.py:loss returns the shape \(4,\)"),
        ({"l1.py:loss": lambda a, b: None}, "l1.py:loss returns a NoneType"),
        ({}, "loss.box_form needs the plug-in l1.py:loss"),
    ],
)
def test_invalid_plugin_is_named(plugins, message):
    with pytest.raises(InputError, match=message):
        get_box_loss("l1.py:loss", plugins)
