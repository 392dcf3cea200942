"""Batch normalization fused with SiLU, and its folding into the preceding convolution."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-3


def normalize_and_activate(
    x: Float[Array, "batch height width channels"],
    scale: Float[Array, " channels"],
    bias: Float[Array, " channels"],
) -> tuple[
    Float[Array, "batch height width channels"],
    Float[Array, " channels"],
    Float[Array, " channels"],
]:
    """Returns silu((x - mean) / sqrt(variance + EPSILON) * scale + bias), `mean` and `variance`.

    `mean` and `variance` are the float32 statistics of `x` per channel. They have no gradient as
    outputs, but the gradient of the activations accounts for their dependence on `x`.
    """
    chex.assert_rank(x, 4)
    chex.assert_shape([scale, bias], x.shape[-1:])
    x_float32 = jax.lax.stop_gradient(x).astype(jnp.float32)
    mean = _compute_channel_means(x_float32)
    variance = jnp.maximum(_compute_channel_means(x_float32 * x_float32) - mean * mean, 0)
    inverse_std = jax.lax.rsqrt(variance + EPSILON)
    return _apply_norm_and_silu(x, scale, bias, mean, inverse_std), mean, variance


def _compute_channel_means(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).mean(0)


@jax.custom_vjp
def _apply_norm_and_silu(
    x: Array, scale: Array, bias: Array, mean: Array, inverse_std: Array
) -> Array:
    """Its VJP treats `mean` and `inverse_std` as statistics of `x`, and saves no intermediates."""
    return jax.nn.silu((x - mean) * (inverse_std * scale) + bias).astype(x.dtype)


def _apply_norm_and_silu_fwd(*args: Array) -> tuple:
    return _apply_norm_and_silu(*args), args


def _apply_norm_and_silu_bwd(residuals: tuple, dy: Array) -> tuple:
    # Without the barrier, XLA would store the forward pass's intermediates and not recompute them.
    (x, scale, bias, mean, inverse_std), dy = jax.lax.optimization_barrier((residuals, dy))
    normalized = (x - mean) * inverse_std
    z = normalized * scale + bias
    sigmoid_z = jax.nn.sigmoid(z)
    dz = dy * sigmoid_z * (1 + z * (1 - sigmoid_z))
    mean_dz, mean_dscale = _compute_channel_means(dz), _compute_channel_means(dz * normalized)
    dx = (scale * inverse_std) * (dz - mean_dz - normalized * mean_dscale)
    pixel_count = x.size // x.shape[-1]
    return dx.astype(x.dtype), pixel_count * mean_dscale, pixel_count * mean_dz, None, None


_apply_norm_and_silu.defvjp(_apply_norm_and_silu_fwd, _apply_norm_and_silu_bwd)


def fold_batch_norm(params: dict, batch_stats: dict) -> dict:
    """Returns `params` with batch normalization folded into each convolution's kernel and bias.

    Only a `ConvBlock` is folded. An attention block's own normalization layers keep their
    parameters, and need the result of `select_unfolded_stats`.

    Args:
        params: Nested Flax parameters, as NumPy or JAX arrays.
        batch_stats: Running statistics, nested likewise. Modules that it omits are not changed.
    """
    if _is_conv_block(params, batch_stats):
        gain = params["scale"] / (batch_stats["variance"] + EPSILON) ** 0.5
        bias = params["bias"] - batch_stats["mean"] * gain
        return {"kernel": params["kernel"] * gain, "bias": bias}
    return params | {
        name: fold_batch_norm(params[name], module_stats)
        for name, module_stats in batch_stats.items()
        if name in params and isinstance(module_stats, dict)
    }


def select_unfolded_stats(params: dict, batch_stats: dict) -> dict:
    """Returns the subtree of `batch_stats` that `fold_batch_norm` does not fold into `params`."""
    if _is_conv_block(params, batch_stats):
        return {}
    unfolded_stats = {}
    for name, value in batch_stats.items():
        if not isinstance(value, dict):
            unfolded_stats[name] = value
        elif module_stats := select_unfolded_stats(params.get(name, {}), value):
            unfolded_stats[name] = module_stats
    return unfolded_stats


def fold_variables(variables: dict) -> dict:
    """Returns the collections `params` and `batch_stats` that the network takes in inference."""
    params, batch_stats = variables["params"], variables["batch_stats"]
    return {
        "params": fold_batch_norm(params, batch_stats),
        "batch_stats": select_unfolded_stats(params, batch_stats),
    }


def _is_conv_block(params: dict, batch_stats: dict) -> bool:
    return {*params} == {"kernel", "scale", "bias"} and {*batch_stats} == {"mean", "variance"}
