"""XLA compiler options for the detector, and control over operator fusion."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from roadjax_common.compilation import jit_with_platform_options

_XLA_OPTIONS: dict[str, dict] = {
    "cpu": {
        "xla_backend_optimization_level": 1,  # Compiles 25% faster, with the same run time.
        "xla_cpu_prefer_vector_width": 512,  # At the default of 256 bits, SiLU takes twice as long.
    },
    # With the fusion autotuner, the training step takes over three minutes to compile on an H100.
    "gpu": {"xla_gpu_experimental_enable_fusion_autotuner": False},
}


def jit_network(function: Callable, **jit_arguments: Any) -> Callable:
    """Returns `jax.jit(function, **jit_arguments)` with the detector's XLA compiler options.

    JAX accepts compiler options only on an outermost `jit`, so the result cannot be nested in one.
    """
    return jit_with_platform_options(function, _XLA_OPTIONS, **jit_arguments)


def call_without_fusion(function: Callable, *args: Any) -> Any:
    """Returns `function(*args)`, and on a CPU prevents its fusion with adjacent operations.

    Arithmetic that is fused into a gather or a transpose is recomputed and not vectorized. XLA
    removes an optimization barrier before its fusion pass, but it does not remove a conditional.
    """

    def create_zero_outputs(*args: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *args))

    def call_in_conditional(*args: Any) -> Any:
        opaque_true = jax.lax.optimization_barrier(True)
        return jax.lax.cond(opaque_true, function, create_zero_outputs, *args)

    return jax.lax.platform_dependent(*args, cpu=call_in_conditional, default=function)
