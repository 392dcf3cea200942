"""Seeded inputs, and the comparison of a function and its gradients with a reference."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


def sample_normal(*shape, seed=0):
    """Returns standard normal float32 values that depend only on `shape` and `seed`."""
    return jnp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32))


def assert_same_value_and_gradients(function, reference, *inputs):
    """Compares the outputs, and the vector-Jacobian products with a random cotangent."""
    cotangent = sample_normal(*jax.eval_shape(reference, *inputs).shape, seed=1)

    @jax.jit
    def compute_values_and_gradients(*inputs):
        results = (jax.vjp(f, *inputs) for f in (function, reference))
        return [(value, vjp_fn(cotangent)) for value, vjp_fn in results]

    chex.assert_trees_all_close(*compute_values_and_gradients(*inputs), atol=1e-4, rtol=1e-4)
