"""The values of `config.options`, and their binding to a plug-in's keyword parameters."""

import annotationlib
import ast
import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from launch.errors import UsageError
from launch.plugins.importer import import_attribute
from launch.plugins.tracebacks import PluginError

OPTION_PREFIX = "options."
_CONSTANTS = {"true": True, "false": False, "none": None}


def parse_option(text: str) -> Any:
    """Returns command-line text as a number, a boolean, None, a tuple, or else as text."""
    stripped = text.strip()
    if stripped.lower() in _CONSTANTS:
        return _CONSTANTS[stripped.lower()]
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        if "#" not in text:  # it would start a comment
            return ast.literal_eval(stripped)
    is_bracketed = stripped[:1] + stripped[-1:] in ("()", "[]")
    if not (is_bracketed or "," in text):
        return text
    items = (stripped[1:-1] if is_bracketed else stripped).split(",")
    return tuple(parse_option(item.strip()) for item in items if item.strip())


def convert_option(name: str, value: Any) -> Any:
    """Returns `value` in a form that is hashable, and that JSON stores without loss."""
    if not name.isidentifier():
        raise UsageError(f"{OPTION_PREFIX}{name} must be named like a Python parameter")
    if hasattr(value, "tolist"):  # a NumPy value
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(convert_option(name, item) for item in value)
    if isinstance(value, str | Path):
        return str(value)
    if value is None or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    raise UsageError(
        f"{OPTION_PREFIX}{name} is {value!r}, but must be a finite number, a boolean, text, None "
        "or a list of those"
    )


class BoundPlugin(functools.partial):
    """A plug-in with its options as `keywords`.

    It compares by value, so that an unpickled copy is the same static argument of `jax.jit`.
    """

    reference: str
    location: str  # of its definition, as PATH:LINE
    source_digest: str
    module_name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except TypeError:
            self._check_arguments(args, self.keywords | kwargs)
            raise

    def __reduce__(self) -> tuple:
        """Pickles `func` by name, so that it may be a lambda or any other callable object."""
        return _restore_plugin, (self.keywords, vars(self))

    def __eq__(self, other: object) -> bool:
        is_same_module = isinstance(other, BoundPlugin) and self.module_name == other.module_name
        return is_same_module and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"<plug-in {self.reference} {self.source_digest} {sorted(self.keywords.items())}>"

    def _check_arguments(self, args: tuple, kwargs: Mapping[str, Any]) -> None:
        """Raises `PluginError` if the call does not match the plug-in's signature."""
        signature = _get_signature(self.func)
        for name in list(signature.parameters)[: len(args)]:
            if name in self.keywords and name in list_parameters(self.func):
                raise PluginError(
                    f"{self.location}: {OPTION_PREFIX}{name} cannot be set, because roadjax passes "
                    f"that argument of {self.reference}; rename or remove the option"
                ) from None
        try:
            bound_names = signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            types = ", ".join(type(argument).__name__ for argument in args)
            raise PluginError(
                f"{self.location}: {self.reference} is called with ({types}) and its options, "
                f"which its signature does not accept: {error}"
            ) from None
        for name, default in list_parameters(self.func).items():
            if default is inspect.Parameter.empty and name not in bound_names:
                raise PluginError(
                    f"{self.location}: {self.reference} has no value for its parameter {name}; "
                    f"give it a default, or set --config.{OPTION_PREFIX}{name}"
                ) from None


def _restore_plugin(options: Mapping[str, Any], attributes: Mapping[str, Any]) -> BoundPlugin:
    name = attributes["reference"].rpartition(":")[2]
    plugin = BoundPlugin(import_attribute(attributes["module_name"], name), **options)
    vars(plugin).update(attributes)
    return plugin


def list_parameters(function: Callable) -> dict[str, Any]:
    """Returns the default of each parameter that can be passed by keyword."""
    bases = inspect.getmro(function) if inspect.isclass(function) else ()
    is_flax_module = any(base.__module__ == "flax.linen.module" for base in bases)
    return {
        name: parameter.default
        for name, parameter in _get_signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and not (is_flax_module and name in ("parent", "name"))
    }


def select_options(function: Callable, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that `function` accepts, each checked against its default."""
    defaults, parameters = list_parameters(function), _get_signature(function).parameters.values()
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return {
        name: _match_default(name, convert_option(name, value), defaults.get(name))
        for name, value in options.items()
        if accepts_any or name in defaults
    }


def _match_default(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple | list) and not isinstance(value, tuple | None):
        return () if value == "" else (value,)
    if isinstance(default, int | float) and isinstance(value, str):
        raise UsageError(f"{OPTION_PREFIX}{name} is {value!r}, but must be like {default!r}")
    return float(value) if type(default) is float and type(value) is int else value


def _get_signature(function: Callable) -> inspect.Signature:
    try:
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    except ValueError:  # a compiled function may have no signature
        return inspect.signature(lambda *_: None)
