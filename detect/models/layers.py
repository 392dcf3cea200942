"""YOLOv5's building blocks. Features are NHWC, and each block computes in its input's dtype.

Submodule and parameter names are the keys of stored checkpoints, so all of them are explicit.
"""

from functools import partial, reduce

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect.ops.batch_norm import normalize_and_activate
from detect.ops.convolution import apply_convolution

BATCH_NORM_MOMENTUM = 0.97
_POOL_SIZE = 5
# Uniform in ±1/√fan_in. Before batch normalization, this scale sets the effective learning rate.
kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class ConvBlock(nn.Module):
    """Convolution, batch normalization and SiLU: the paper's CBL block.

    With `batch_stats` variables, it normalizes by the batch's statistics and updates the running
    statistics. Without them, as in inference and in frozen layers, it expects the parameters that
    `fold_batch_norm` returns.
    """

    channels: int
    kernel_size: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Array:
        kernel_shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.channels)
        kernel = self.param("kernel", kernel_init, kernel_shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, self.channels)
        if not (self.is_initializing() or self.has_variable("batch_stats", "mean")):
            return _apply_folded_block(x, kernel, bias, self.stride)
        scale = self.param("scale", nn.initializers.ones, self.channels)
        x, mean, variance = _apply_training_block(x, kernel, scale, bias, self.stride)
        for name, init_fn, value in (("mean", jnp.zeros, mean), ("variance", jnp.ones, variance)):
            statistic = self.variable("batch_stats", name, init_fn, self.channels)
            if not self.is_initializing():
                momentum = BATCH_NORM_MOMENTUM
                statistic.value = momentum * statistic.value + (1 - momentum) * value
        return x


# `apply_convolution` traces its epilogue per platform. Under `jit`, equal shapes share one trace.
@partial(jax.jit, static_argnames="stride")
def _apply_folded_block(x: Array, kernel: Array, bias: Array, stride: int) -> Array:
    return apply_convolution(x, kernel, stride, lambda y: nn.silu(y + bias).astype(x.dtype))


@partial(jax.jit, static_argnames="stride")
def _apply_training_block(
    x: Array, kernel: Array, scale: Array, bias: Array, stride: int
) -> tuple[Array, Array, Array]:
    def normalize_batch(y: Array) -> tuple[Array, Array, Array]:
        activations, mean, variance = normalize_and_activate(y, scale, bias)
        return activations.astype(x.dtype), mean, variance

    return apply_convolution(x, kernel, stride, normalize_batch)


class Focus(nn.Module):
    """The stem of v5.0: space-to-depth on 2×2 patches, then a 3×3 `ConvBlock`."""

    channels: int

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Array:
        patches = einops.rearrange(x, "b (h dy) (w dx) c -> b h w (dx dy c)", dy=2, dx=2)
        return ConvBlock(self.channels, 3, name="conv")(patches)


class Bottleneck(nn.Module):
    """A 1×1 and a 3×3 `ConvBlock`, with an optional residual connection."""

    residual: bool

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        y = ConvBlock(x.shape[-1], name="conv1")(x)
        y = ConvBlock(x.shape[-1], 3, name="conv2")(y)
        return x + y if self.residual else y


class C3(nn.Module):
    """The cross-stage partial block: half of the channels bypass the `repeats` bottlenecks."""

    channels: int
    repeats: int
    residual: bool

    @nn.compact
    def __call__(self, x: Float[Array, "b h w in_channels"]) -> Float[Array, "b h w out_channels"]:
        y = ConvBlock(self.channels // 2, name="conv1")(x)
        for index in range(self.repeats):
            y = Bottleneck(self.residual, name=f"bottleneck_{index}")(y)
        bypass = ConvBlock(self.channels // 2, name="conv2")(x)
        return ConvBlock(self.channels, name="conv3")(jnp.concatenate([y, bypass], -1))


class PyramidPooling(nn.Module):
    """Spatial pyramid pooling (SPP) with max pools of size 5, 9 and 13.

    It also implements SPPF, since those pools equal one, two and three pools of size 5.
    """

    channels: int

    @nn.compact
    def __call__(self, x: Float[Array, "b h w in_channels"]) -> Float[Array, "b h w out_channels"]:
        levels = [ConvBlock(x.shape[-1] // 2, name="conv1")(x)]
        for _ in range(3):
            levels.append(_max_pool_1d(_max_pool_1d(levels[-1], axis=1), axis=2))
        return ConvBlock(self.channels, name="conv2")(jnp.concatenate(levels, -1))


def _max_pool_1d(x: Array, axis: int) -> Array:
    """Takes the maximum of shifted slices, whose gradient is much faster than `nn.max_pool`'s."""
    padding = [(_POOL_SIZE // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)]
    padded = jnp.pad(x, padding, constant_values=-jnp.inf)
    slices = (lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(_POOL_SIZE))
    return reduce(jnp.maximum, slices)


def upsample_features(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c"]:
    """Returns `x` at twice its height and width, by nearest-neighbor interpolation."""
    return einops.repeat(x, "b h w c -> b (h 2) (w 2) c")
