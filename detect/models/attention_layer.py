"""Runs an attention block, built in or a plug-in, as a layer of the network."""

import annotationlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.errors import ScopeParamShapeError
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from detect.errors import InputError, format_location
from detect.models.architecture import ATTENTION_BLOCKS, AttentionConfig
from detect.models.attention import GATING_INTERMEDIATE

# The names that Flax modules give to their mode, as an argument or a field, and its training value.
_TRAINING_VALUE_BY_NAME = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
_MODE_NAME_BY_LAYER_TYPE = {nn.BatchNorm: "use_running_average", nn.Dropout: "deterministic"}
_STORED_COLLECTIONS = ("params", "batch_stats")


class AttentionLayer(nn.Module):
    """Creates a block in this module's scope, sets its mode, and validates its output.

    A plug-in receives float32 features, so it needs no support for other dtypes. The output has the
    dtype of the input. Both are sown as the intermediate `GATING_INTERMEDIATE`.

    Attributes:
        form: The block's name in the config.
        create_block: `(channel_count) -> nn.Module`. If its signature names `attention_kernel`,
            `attention_reduction` or `output_channel_count`, it also receives these.
        config: The source of the first two.
        output_channel_count: That of the layer which the block replaces or follows. A block that
            does not take it must preserve the input's channel count.
    """

    form: str
    create_block: Callable
    config: AttentionConfig
    output_channel_count: int

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], is_training: bool) -> Array:
        arguments = self._select_arguments()
        block = self._create_bound_block(x.shape[-1], arguments, is_training)
        has_mode_field = _select_mode_arguments(type(block), is_training)
        mode_arguments = (
            {} if has_mode_field else _select_mode_arguments(block.__call__, is_training)
        )
        features = x if self.form in ATTENTION_BLOCKS else x.astype(jnp.float32)
        try:
            with nn.intercept_methods(partial(_set_layer_mode, is_training)):
                y = block(features, **mode_arguments)
        except ScopeParamShapeError as error:
            raise self._build_error(
                "has a parameter whose shape depends on the height or width of its input, but the "
                "network runs at several input sizes",
                is_located=True,
            ) from error
        except Exception as error:  # Its traceback may have no frame of the plug-in.
            reason = " ".join(str(error).split())
            raise self._build_error(
                f"fails in {'training' if is_training else 'inference'} for the NHWC shape "
                f"{x.shape}, with {type(error).__name__}: {reason}",
                is_located=True,
            ) from error
        expected_shape = (*x.shape[:3], arguments.get("output_channel_count", x.shape[-1]))
        if (shape := getattr(y, "shape", None)) != expected_shape:
            output = f"a {type(y).__name__}" if shape is None else f"the shape {shape}"
            raise self._build_error(
                f"returns {output} for the NHWC shape {x.shape}, but must return {expected_shape}"
            )
        if self.is_initializing():
            self._validate_variables()
        self.sow("intermediates", GATING_INTERMEDIATE, (x, y))
        return y.astype(x.dtype)

    @nn.nowrap
    def _create_bound_block(
        self, channel_count: int, arguments: dict, is_training: bool
    ) -> nn.Module:
        try:
            block = self.create_block(channel_count, **arguments)
        except TypeError as error:
            raise self._build_error(
                f"cannot be created as NAME(channel_count, **options): {error}",
                is_located=not inspect.isclass(getattr(self.create_block, "func", None)),
            ) from error
        if not isinstance(block, nn.Module):
            raise self._build_error(
                f"is of type {type(block).__name__}, but must be an instance of flax.linen.Module"
            )
        fields = _select_mode_arguments(type(block), is_training)
        if fields or block.scope is None:
            block = block.copy(**fields)
        nn.share_scope(self, block)
        return block

    def _select_arguments(self) -> dict[str, int]:
        values = {
            "attention_kernel": self.config.kernel,
            "attention_reduction": self.config.reduction,
            "output_channel_count": self.output_channel_count,
        }
        names = _list_parameters(self.create_block) - {*getattr(self.create_block, "keywords", ())}
        return {name: value for name, value in values.items() if name in names}

    def _validate_variables(self) -> None:
        for path, array in flatten_dict(dict(self.variables)).items():
            if path[0] not in _STORED_COLLECTIONS or getattr(array, "dtype", None) != jnp.float32:
                raise self._build_error(
                    f"has the variable {'/'.join(path)}, but every variable must be a float32 "
                    f"array in {' or '.join(_STORED_COLLECTIONS)}"
                )

    def _build_error(self, problem: str, is_located: bool = False) -> InputError:
        """`is_located` is whether the error's cause has the traceback of the plug-in's line."""
        location = "" if is_located else format_location(self.create_block)
        return InputError(f"{location}the attention block {self.form} ({self.name}) {problem}")


def _list_parameters(function: Callable) -> set[str]:
    return {*inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters}


def _select_mode_arguments(function: Callable, is_training: bool) -> dict[str, Any]:
    parameters = _list_parameters(function)
    return {
        name: training_value == is_training
        for name, training_value in _TRAINING_VALUE_BY_NAME.items()
        if name in parameters
    }


def _set_layer_mode(
    is_training: bool, call_method: Callable, args: tuple, kwargs: dict, context: Any
) -> Array:
    """A Flax interceptor that sets the mode of `nn.BatchNorm` and `nn.Dropout` within a block.

    In training, it sets only a mode that the block left undefined. Otherwise it overrides the mode.
    """
    layer = context.module
    name = _MODE_NAME_BY_LAYER_TYPE.get(type(layer))
    if name is None or context.method_name != "__call__":
        return call_method(*args, **kwargs)
    if (field_value := getattr(layer, name)) is not None:
        if field_value or is_training:
            return call_method(*args, **kwargs)
        return layer.clone(parent=layer.scope.rewound(), **{name: True})(*args, **kwargs)
    x, *other_args = args
    value = other_args.pop(0) if other_args else kwargs.pop(name, None)
    return call_method(x, bool(value) or not is_training, *other_args, **kwargs)
