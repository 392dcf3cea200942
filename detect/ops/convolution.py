"""Convolution of NHWC features, with a faster implementation for the CPU.

XLA's CPU kernels for a convolution's kernel gradient, and for the input gradient of a strided
convolution, are several times slower than equivalent matrix products and unstrided convolutions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import einops
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect.ops.compilation import call_without_fusion

# Up to this many input channels, im2col costs more time than bfloat16 products save.
_MAX_FLOAT32_CHANNEL_COUNT = 32


def apply_convolution(
    x: Float[Array, "batch height width in_channels"],
    kernel: Float[Array, "size size in_channels out_channels"],
    stride: int,
    epilogue: Callable[[Array], Any] = jnp.float32,
) -> Any:
    """Returns `epilogue` of the convolution of `x`, which is zero-padded by (size - 1) // 2.

    Args:
        x: Input features. With a stride of 2, the height and width must be even.
        kernel: Convolution kernel, of the same dtype as `x`.
        stride: Stride along both spatial axes.
        epilogue: Function of the convolution's output. For bfloat16 inputs, that output is float32
            on a CPU and bfloat16 elsewhere, and `epilogue` must return the same dtypes for both.
    """
    chex.assert_rank([x, kernel], 4)
    chex.assert_axis_dimension(kernel, 2, x.shape[-1])

    def apply_epilogue_to(implementation: Callable) -> Callable:
        return lambda x, kernel: epilogue(implementation(x, kernel, stride))

    if jax.export.is_symbolic_dim(x.shape[1]):  # ONNX export needs standard convolutions.
        return epilogue(convolve_with_lax(x, kernel, stride))
    return lax.platform_dependent(
        x,
        kernel,
        cpu=apply_epilogue_to(_convolve_on_cpu),
        default=apply_epilogue_to(convolve_with_lax),
    )


def convolve_with_lax(
    x: Float[Array, "batch height width in_channels"],
    kernel: Float[Array, "kernel_height kernel_width in_channels out_channels"],
    stride: int = 1,
    padding: tuple = (),
) -> Float[Array, "batch out_height out_width out_channels"]:
    """Returns XLA's convolution of `x`.

    Args:
        x: Input features.
        kernel: Convolution kernel, of the same dtype as `x`.
        stride: Stride along both spatial axes.
        padding: ((top, bottom), (left, right)). If empty, (kernel_height - 1) // 2 on each side.
    """
    padding = padding or (((len(kernel) - 1) // 2,) * 2,) * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _convolve_on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    match len(kernel), stride:
        case 1, 1:
            return _convolve_1x1(x, kernel[0, 0])
        case 3, 1 | 2 if x.dtype == jnp.bfloat16:
            return _convolve_3x3_bfloat16(x, kernel, stride)
        case 3, 1 | 2:
            return _convolve_3x3(x, kernel, stride)
        case 6, 2:  # Space-to-depth turns this into an unstrided 3×3 convolution.
            kernel = einops.rearrange(kernel, "(h dy) (w dx) i o -> h w (dy dx i) o", h=3, w=3)
            x = einops.rearrange(x, "b (h dy) (w dx) i -> b h w (dy dx i)", dy=2, dx=2)
            return _convolve_on_cpu(x, kernel, 1)
    return convolve_with_lax(x, kernel, stride)


def _flatten_leading_axes(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _convolve_1x1(x: Float[Array, "b h w i"], matrix: Float[Array, "i o"]) -> Array:
    # The only fast CPU kernel for bfloat16 operands has a float32 result.
    output_dtype = jnp.float32 if x.dtype == jnp.bfloat16 else None
    product = jnp.dot(_flatten_leading_axes(x), matrix, preferred_element_type=output_dtype)
    return product.reshape(*x.shape[:3], -1)


def _extract_taps(x: Array, axis: int, stride: int) -> Array:
    """im2col along one axis: concatenates positions -1, 0 and +1 along the channel axis."""
    padded = jnp.pad(x, [(1, 1) if i == axis else (0, 0) for i in range(x.ndim)])
    length = x.shape[axis]
    return jnp.concatenate(
        [lax.slice_in_dim(padded, i, i + length, stride, axis) for i in range(3)], -1
    )


def _convolve_3x3_bfloat16(x: Array, kernel: Array, stride: int) -> Array:
    """Sums a matrix product per kernel row, because XLA has no bfloat16 convolution for CPUs."""
    if x.shape[-1] <= _MAX_FLOAT32_CHANNEL_COUNT:
        return _convolve_3x3(x.astype(jnp.float32), kernel.astype(jnp.float32), stride)
    height = x.shape[1]
    taps = jnp.pad(_extract_taps(x, 2, stride), ((0, 0), (1, 1), (0, 0), (0, 0)))
    if stride == 1:  # All three kernel rows multiply the same inputs, so one product suffices.
        products = _convolve_1x1(taps, einops.rearrange(kernel, "h w i o -> (w i) (h o)"))
        terms = [term[:, i : i + height] for i, term in enumerate(jnp.split(products, 3, -1))]
    else:
        terms = [
            _convolve_1x1(taps[:, i : i + height : 2], _flatten_leading_axes(kernel[i]))
            for i in range(3)
        ]
    return terms[0] + terms[1] + terms[2]


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_3x3(x: Array, kernel: Array, stride: int) -> Array:
    return convolve_with_lax(x, kernel, stride)


def _convolve_3x3_fwd(x: Array, kernel: Array, stride: int) -> tuple:
    return convolve_with_lax(x, kernel, stride), (x, kernel)


def _convolve_3x3_bwd(stride: int, residuals: tuple, dy: Array) -> tuple[Array, Array]:
    x, kernel = residuals
    transposed_kernel = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1:
        # Three horizontal shifts of x and three vertical shifts of dy give all nine taps.
        products = _sum_outer_products(_extract_taps(x, 2, 1), _extract_taps(dy, 1, 1))
        dkernel = einops.rearrange(products, "(w i) (h o) -> h w i o", h=3, w=3)[::-1]
        return convolve_with_lax(dy, transposed_kernel), dkernel
    dkernel = _sum_outer_products(_extract_taps(_extract_taps(x, 2, 2), 1, 2), dy)
    # Polyphase decomposition: even rows and columns of x are multiplied only by the center tap,
    # and odd ones by the two outer taps.
    taps_by_parity = (slice(1, 2), slice(0, 3, 2))
    phases = [
        convolve_with_lax(
            dy,
            transposed_kernel[taps_by_parity[row_parity], taps_by_parity[column_parity]],
            padding=((0, row_parity), (0, column_parity)),
        )
        for row_parity in (0, 1)
        for column_parity in (0, 1)
    ]
    return call_without_fusion(_interleave_phases, phases), dkernel.reshape(kernel.shape)


_convolve_3x3.defvjp(_convolve_3x3_fwd, _convolve_3x3_bwd)


def _sum_outer_products(a: Float[Array, "b h w i"], b: Float[Array, "b h w o"]) -> Array:
    return jnp.tensordot(_flatten_leading_axes(a), _flatten_leading_axes(b), (0, 0))


def _interleave_phases(phases: list[Array]) -> Array:
    rows = [jnp.concatenate(phases[:2], -1), jnp.concatenate(phases[2:], -1)]
    return einops.rearrange(jnp.stack(rows, 2), "b h dy w (dx i) -> b (h dy) (w dx) i", dx=2)
