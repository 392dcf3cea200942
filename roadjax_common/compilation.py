"""`jax.jit` with XLA compiler options that depend on the platform."""

from collections.abc import Callable, Mapping
from functools import cache, update_wrapper
from typing import Any

import jax


def jit_with_platform_options(
    function: Callable, options_by_platform: Mapping[str, dict], **jit_arguments: Any
) -> Callable:
    """Returns `jax.jit(function)` with the compiler options of the default backend's platform.

    The backend is read at the first call, so that importing a module does not initialize it.
    JAX accepts compiler options only on an outermost `jit`.

    Args:
        function: The function to compile.
        options_by_platform: XLA compiler options for "cpu", "gpu" or "tpu".
        **jit_arguments: Further arguments of `jax.jit`.
    """

    @cache
    def build_jitted_function() -> Callable:
        options = options_by_platform.get(jax.default_backend())
        return jax.jit(function, compiler_options=options, **jit_arguments)

    return update_wrapper(
        lambda *args, **kwargs: build_jitted_function()(*args, **kwargs), function
    )
