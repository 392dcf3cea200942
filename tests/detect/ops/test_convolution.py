"""The CPU convolutions and their custom gradients, against XLA's convolution under autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detect.ops.convolution import apply_convolution, convolve_with_lax
from tests.detect.gradients import assert_same_value_and_gradients, sample_normal

KERNEL_SIZES_AND_STRIDES = [(1, 1), (3, 1), (3, 2), (6, 2)]


@pytest.mark.parametrize(("kernel_size", "stride"), KERNEL_SIZES_AND_STRIDES)
def test_float32_convolution_matches_lax(kernel_size, stride):
    assert_same_value_and_gradients(
        lambda x, kernel: apply_convolution(x, kernel, stride),
        lambda x, kernel: convolve_with_lax(x, kernel, stride),
        sample_normal(2, 6, 10, 3),
        sample_normal(kernel_size, kernel_size, 3, 5),
    )


@pytest.mark.parametrize(("kernel_size", "stride"), KERNEL_SIZES_AND_STRIDES)
@pytest.mark.parametrize("channel_count", [3, 40])
def test_bfloat16_convolution_rounds_only_its_inputs(kernel_size, stride, channel_count):
    @jax.jit
    def compute_values_and_gradients(*inputs):
        value, vjp_fn = jax.vjp(lambda *args: apply_convolution(*args, stride), *inputs)
        expected, expected_vjp_fn = jax.vjp(
            lambda *args: convolve_with_lax(*args, stride), *map(jnp.float32, inputs)
        )
        return value, vjp_fn(expected), expected, expected_vjp_fn(expected)

    x = sample_normal(2, 6, 10, channel_count).astype(jnp.bfloat16)
    kernel = sample_normal(kernel_size, kernel_size, channel_count, 5).astype(jnp.bfloat16)
    value, gradients, expected, expected_gradients = compute_values_and_gradients(x, kernel)
    np.testing.assert_allclose(value, expected, atol=1e-3)
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        error = np.linalg.norm(np.float32(gradient) - expected_gradient)
        assert error < 0.01 * np.linalg.norm(expected_gradient)


@pytest.mark.parametrize(
    ("platform", "expected_operation", "absent_operation"),
    [("cpu", "dot_general", "convolution"), ("cuda", "convolution", "dot_general")],
)
def test_implementation_depends_on_lowering_platform(
    platform, expected_operation, absent_operation
):
    x, kernel = sample_normal(2, 6, 10, 3), sample_normal(1, 1, 3, 5)
    traced = jax.jit(apply_convolution, static_argnames="stride").trace(x, kernel, stride=1)
    stablehlo = traced.lower(lowering_platforms=(platform,)).as_text()
    assert f"stablehlo.{expected_operation}" in stablehlo
    assert f"stablehlo.{absent_operation}" not in stablehlo
