"""The built-in attention blocks. Each has the signature of a plug-in, and maps NHWC to NHWC.

Gates are computed in float32. Submodule names are the keys of stored checkpoints. They differ
between the blocks, so that `transfer_weights` never loads one kind of block into another.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.models.layers import BATCH_NORM_MOMENTUM, ConvBlock, kernel_init
from detect.ops.batch_norm import EPSILON

# The intermediate that holds a block's features before and after gating.
GATING_INTERMEDIATE = "before_and_after"
_LINEAR_OPTIONS: dict = {"use_bias": False, "kernel_init": kernel_init}
_MIN_COORDINATE_HIDDEN_SIZE = 8


class ECABL(nn.Module):
    """The block that the paper's parameter counts imply: a 1-D convolution of the channel means."""

    channel_count: int
    attention_kernel: int = 7

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        convolution = nn.Conv(1, (self.attention_kernel,), name="mix", **_LINEAR_OPTIONS)
        return _apply_gates(x, convolution(_global_average_pool(x)[..., None])[:, None, None, :, 0])


class DenseECABL(nn.Module):
    """The block in the paper's text: a 1×1 `ConvBlock`, then the gates σ(W₂ relu(W₁ z))."""

    channel_count: int
    output_channel_count: int
    attention_reduction: int = 16

    @nn.compact
    def __call__(self, x: Float[Array, "b h w in_channels"]) -> Float[Array, "b h w out_channels"]:
        x = ConvBlock(self.output_channel_count, name="conv")(x)
        names = ("reduce", "expand")
        logits = _apply_bottleneck(_global_average_pool(x), self.attention_reduction, *names)
        gated_features = _apply_gates(x, logits[:, None, None])
        self.sow("intermediates", GATING_INTERMEDIATE, (x, gated_features))
        return gated_features


class SqueezeExcitation(nn.Module):
    """SE (Hu et al., 2018): x * σ(W₂ relu(W₁ z)), where z has the mean of each channel."""

    channel_count: int
    attention_reduction: int = 16

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        names = ("excitation_1", "excitation_2")
        logits = _apply_bottleneck(_global_average_pool(x), self.attention_reduction, *names)
        return _apply_gates(x, logits[:, None, None])


class CBAM(nn.Module):
    """The convolutional block attention module (Woo et al., 2018).

    y = x * σ(MLP(mean of x over pixels) + MLP(max of x over pixels)), with one shared MLP.
    The output is y * σ(convolution([mean of y over channels; max of y over channels])).
    """

    channel_count: int
    attention_reduction: int = 16
    attention_kernel: int = 7

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        descriptors = jnp.concatenate([_global_average_pool(x), x.max((1, 2))])
        logits = _apply_bottleneck(descriptors, self.attention_reduction, "mlp_1", "mlp_2")
        x = _apply_gates(x, (logits[: len(x)] + logits[len(x) :])[:, None, None])
        maps = jnp.stack([x.mean(-1, dtype=jnp.float32), x.max(-1).astype(jnp.float32)], -1)
        convolution = nn.Conv(1, (self.attention_kernel,) * 2, name="spatial", **_LINEAR_OPTIONS)
        return _apply_gates(x, convolution(maps))


class CoordinateAttention(nn.Module):
    """Coordinate attention (Hou et al., 2021): a gate per row and channel, and per column.

    f = hard_swish(batch_norm(F₁ [row means; column means])), with at least 8 hidden units.
    The output is x * σ(F_h f[rows]) * σ(F_w f[columns]).
    """

    channel_count: int
    attention_reduction: int = 16

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        hidden_size = self.channel_count // self.attention_reduction
        dense = nn.Dense(
            max(hidden_size, _MIN_COORDINATE_HIDDEN_SIZE), name="shared", **_LINEAR_OPTIONS
        )
        norm = nn.BatchNorm(not train, momentum=BATCH_NORM_MOMENTUM, epsilon=EPSILON, name="norm")
        hidden = [dense(x.mean(axis, dtype=jnp.float32)) for axis in (2, 1)]
        if train:  # The batch statistics are of the rows and the columns together.
            hidden = jnp.split(norm(jnp.concatenate(hidden, 1)), [x.shape[1]], 1)
        else:  # ONNX export cannot split at a dynamic index.
            hidden = map(norm, hidden)
        for name, pooled_axis, features in zip(("rows", "columns"), (2, 1), hidden, strict=True):
            output_dense = nn.Dense(self.channel_count, kernel_init=kernel_init, name=name)
            x = _apply_gates(x, jnp.expand_dims(output_dense(nn.hard_swish(features)), pooled_axis))
        return x


def _global_average_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b c"]:
    return x.mean((1, 2), dtype=jnp.float32)


def _apply_bottleneck(z: Array, reduction: int, first_name: str, second_name: str) -> Array:
    """Returns W₂ relu(W₁ z), with one hidden unit for every `reduction` channels."""
    hidden = nn.Dense(max(z.shape[-1] // reduction, 1), name=first_name, **_LINEAR_OPTIONS)(z)
    return nn.Dense(z.shape[-1], name=second_name, **_LINEAR_OPTIONS)(nn.relu(hidden))


def _apply_gates(features: Array, gate_logits: Array) -> Array:
    return features * nn.sigmoid(gate_logits).astype(features.dtype)
