"""Looks up the callable that a setting names, among the built-ins and the caller's plug-ins."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping

from roadjax_common.errors import UserError

# The caller's implementations, by the name that a setting has for each.
type Plugins = Mapping[str, Callable]


def is_reference(name: str) -> bool:
    """Whether `name` has the form `FILE.py:NAME` or `module:NAME`."""
    source, _, attribute = name.rpartition(":")
    is_source = source.endswith(".py") or all(part.isidentifier() for part in source.split("."))
    return is_source and attribute.isidentifier()


def get_implementation(
    key: str,
    name: str,
    built_ins: Mapping[str, str | Callable],
    plugins: Plugins | None,
    error_type: type[UserError] = UserError,
) -> Callable:
    """Returns the callable for the value `name` of a setting.

    `name` can come from a stored file, so it is never imported.

    Args:
        key: The setting, for the error message.
        name: A key of `built_ins` or of `plugins`.
        built_ins: Callables by name. A value of the form `module:NAME` is imported on demand.
        plugins: The caller's callables. They cannot replace a built-in.
        error_type: Raised if neither mapping has `name`.
    """
    if name in built_ins:
        built_in = built_ins[name]
        return pkgutil.resolve_name(built_in) if isinstance(built_in, str) else built_in
    if plugins and name in plugins:
        return plugins[name]
    if is_reference(name):
        raise error_type(f"{key} needs the plug-in {name}, which was not loaded")
    raise error_type(describe_unknown_name(key, name, built_ins))


def describe_unknown_name(key: str, name: str, built_ins: Iterable[str]) -> str:
    """Returns the error message for a value of `key` that is neither built in nor a plug-in."""
    choices = ", ".join(built_ins)
    return f"{key} is {name!r}, but must be one of {choices}, or a plug-in as FILE.py:NAME"
