"""The built-in attention blocks, against NumPy versions of their papers' equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate2d
from scipy.special import expit

from detect.models.attention import CBAM, ECABL, CoordinateAttention, DenseECABL, SqueezeExcitation
from detect.models.layers import ConvBlock
from detect.ops.batch_norm import fold_batch_norm

FEATURES = np.random.default_rng(0).normal(size=(2, 5, 4, 8)).astype(np.float32)


def sample_variables(block, x=FEATURES, **arguments):
    shapes = jax.eval_shape(lambda: block.init(jax.random.key(0), jnp.asarray(x), **arguments))
    rng = np.random.default_rng(1)
    variables = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), shapes)
    return variables | {"batch_stats": jax.tree.map(np.abs, variables.get("batch_stats", {}))}


def apply_mlp(z, first_layer, second_layer):
    return np.maximum(z @ first_layer["kernel"], 0) @ second_layer["kernel"]


def test_eca_form_gates_each_channel_by_means_of_adjacent_channels():
    x = jnp.broadcast_to(jnp.float32([1, 2, 4]), (1, 2, 2, 3))
    params = {"mix": {"kernel": np.float32([1, 0, -1]).reshape(3, 1, 1)}}
    y = ECABL(3, attention_kernel=3).apply({"params": params}, x)
    np.testing.assert_allclose(y[0, 0, 0], [1, 2, 4] * expit([0 - 2, 1 - 4, 2 - 0]), rtol=1e-6)


def test_dense_form_matches_formula_in_paper():
    block, x = DenseECABL(5, output_channel_count=8, attention_reduction=2), FEATURES[..., :5]
    params = fold_batch_norm(**sample_variables(block, x))
    features = np.asarray(jax.jit(ConvBlock(8).apply)({"params": params["conv"]}, x))
    gates = expit(apply_mlp(features.mean((1, 2)), params["reduce"], params["expand"]))
    assert params["reduce"]["kernel"].shape == (8, 4)
    expected = features * gates[:, None, None]
    np.testing.assert_allclose(jax.jit(block.apply)({"params": params}, x), expected, atol=1e-5)


def test_squeeze_excitation_matches_reference():
    block = SqueezeExcitation(8, attention_reduction=2)
    params = sample_variables(block)["params"]
    expected = [
        image * expit(apply_mlp(image.mean((0, 1)), params["excitation_1"], params["excitation_2"]))
        for image in FEATURES
    ]
    actual = jax.jit(block.apply)({"params": params}, FEATURES)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_cbam_matches_reference():
    block = CBAM(8, attention_reduction=2, attention_kernel=3)
    params = sample_variables(block)["params"]
    outputs = jax.jit(block.apply)({"params": params}, FEATURES)
    for image, actual in zip(FEATURES, outputs, strict=True):
        mean_logits, max_logits = (
            apply_mlp(z, params["mlp_1"], params["mlp_2"])
            for z in (image.mean((0, 1)), image.max((0, 1)))
        )
        refined = image * expit(mean_logits + max_logits)
        kernel = params["spatial"]["kernel"][..., 0]
        spatial_logits = correlate2d(refined.mean(-1), kernel[..., 0], mode="same")
        spatial_logits += correlate2d(refined.max(-1), kernel[..., 1], mode="same")
        np.testing.assert_allclose(actual, refined * expit(spatial_logits)[..., None], atol=1e-5)


@pytest.mark.parametrize("train", [False, True])
def test_coordinate_attention_matches_reference(train):
    block = CoordinateAttention(8)
    variables = sample_variables(block, train=False)
    params, stats = variables["params"], variables["batch_stats"]["norm"]
    rows, columns = (FEATURES.mean(axis) @ params["shared"]["kernel"] for axis in (2, 1))
    samples = np.vstack([*rows, *columns])
    mean, variance = (samples.mean(0), samples.var(0)) if train else (stats["mean"], stats["var"])

    def compute_gates(hidden, layer):
        z = (hidden - mean) / np.sqrt(variance + 1e-3)
        z = z * params["norm"]["scale"] + params["norm"]["bias"]
        return expit((z * np.clip(z + 3, 0, 6) / 6) @ layer["kernel"] + layer["bias"])

    gates = compute_gates(rows, params["rows"]), compute_gates(columns, params["columns"])
    apply_block = jax.jit(lambda x: block.apply(variables, x, train, mutable="batch_stats")[0])
    expected = np.einsum("bhwc,bhc,bwc->bhwc", FEATURES, *gates)
    np.testing.assert_allclose(apply_block(FEATURES), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("block", "arguments", "expected_count"),
    [
        (SqueezeExcitation(512), {}, 512 * 32 + 32 * 512),
        (CBAM(512), {}, 512 * 32 + 32 * 512 + 7 * 7 * 2),
        (CoordinateAttention(512), {"train": False}, 512 * 32 + 2 * 32 + 2 * (32 * 512 + 512)),
        (CoordinateAttention(32), {"train": False}, 32 * 8 + 2 * 8 + 2 * (8 * 32 + 32)),
    ],
)
def test_parameter_count(block, arguments, expected_count):
    params = sample_variables(block, np.zeros((1, 2, 2, block.channel_count)), **arguments)[
        "params"
    ]
    assert sum(array.size for array in jax.tree.leaves(params)) == expected_count
