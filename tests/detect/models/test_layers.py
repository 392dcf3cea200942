"""The network's blocks, against their formulas."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from detect.models.layers import ConvBlock, PyramidPooling
from detect.ops.batch_norm import fold_batch_norm
from detect.ops.convolution import convolve_with_lax
from tests.detect.gradients import assert_same_value_and_gradients, sample_normal


def initialize_folded_params(block, x):
    variables = jax.jit(block.init)(jax.random.key(0), x)
    return fold_batch_norm(variables["params"], variables["batch_stats"])


def test_block_folded_with_batch_statistics_equals_training_mode():
    block, x = ConvBlock(4, kernel_size=3), sample_normal(2, 6, 6, 3)
    variables = block.init(jax.random.key(0), x)
    variables["params"] |= {"scale": sample_normal(4), "bias": sample_normal(4, seed=2)}
    training_output, mutated_variables = block.apply(variables, x, mutable="batch_stats")
    convolved = convolve_with_lax(x, variables["params"]["kernel"])
    stats = {"mean": convolved.mean((0, 1, 2)), "variance": convolved.var((0, 1, 2))}
    folded_output = block.apply({"params": fold_batch_norm(variables["params"], stats)}, x)
    np.testing.assert_allclose(folded_output, training_output, atol=1e-5)
    expected_stats = {"mean": 0.03 * stats["mean"], "variance": 0.97 + 0.03 * stats["variance"]}
    chex.assert_trees_all_close(mutated_variables["batch_stats"], expected_stats, atol=1e-6)


def test_pyramid_pooling_equals_max_pools_of_size_5_9_and_13():
    block, x = PyramidPooling(6), sample_normal(1, 15, 16, 4)
    params = initialize_folded_params(block, x)

    def apply_reference(x):
        x = ConvBlock(2).apply({"params": params["conv1"]}, x)
        pools = [nn.max_pool(x, (size, size), padding="SAME") for size in (5, 9, 13)]
        return ConvBlock(6).apply({"params": params["conv2"]}, jnp.concatenate([x, *pools], -1))

    assert_same_value_and_gradients(
        lambda x: block.apply({"params": params}, x), apply_reference, x
    )
