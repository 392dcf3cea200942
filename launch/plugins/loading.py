"""Imports the callable that a reference names, and binds its options."""

import contextlib
import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.importer import import_source
from launch.plugins.options import BoundPlugin, select_options
from launch.plugins.registry import get_origin, read_source
from launch.plugins.sources import Source
from launch.plugins.tracebacks import PluginError, create_plugin_error, translate_error
from launch.task import get_task
from roadjax_common.plugins import is_reference
from roadjax_common.settings import flatten_settings


def find_references(task_name: str, values: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the references in `values`, by the dotted key of the setting that has them."""
    references = {}
    for key in get_task(task_name).plugin_keys:
        value = values.get(key)
        items = value if isinstance(value, tuple | list) else [value]
        if matches := [item for item in items if isinstance(item, str) and is_reference(item)]:
            references[key] = matches
    return references


def list_references(config: ConfigDict) -> list[str]:
    """Returns the distinct references in the settings of `Task.plugin_keys`."""
    references = find_references(config.task, flatten_settings(config))
    return list(dict.fromkeys(item for items in references.values() for item in items))


def load_plugins(config: ConfigDict) -> dict[str, Callable]:
    """Returns the plug-ins of `config` by reference, with `config.options` bound."""
    return {
        reference: load_plugin(reference, config.options) for reference in list_references(config)
    }


def load_plugin(reference: str, options: Mapping[str, Any] | ConfigDict) -> BoundPlugin:
    """Returns the callable of `reference`, with those `options` bound that it accepts.

    The result can be pickled to another process, which needs no access to the source files.
    """
    return bind_plugin(reference, read_source(reference), options)


def bind_plugin(
    reference: str, source: Source, options: Mapping[str, Any] | ConfigDict
) -> BoundPlugin:
    """Returns the plug-in of `load_plugin`, imported from `source`."""
    try:
        module = import_source(source)
    except Exception as error:  # the file is arbitrary user code
        if isinstance(translated := translate_error(error), UsageError):
            raise translated from None
        raise create_plugin_error(f"{reference} cannot be imported", error) from None
    except SystemExit:
        raise PluginError(
            f"{source.entry_path} exits when it is imported; put its script under "
            '`if __name__ == "__main__":`'
        ) from None
    name = reference.rpartition(":")[2]
    path = source.entry_path if source.files else get_origin(reference)
    if not callable(function := getattr(module, name, None)):
        raise PluginError(f"{path} {_explain_missing_callable(vars(module), name)}")
    plugin = BoundPlugin(function, **select_options(function, dict(options.items())))
    plugin.reference, plugin.source_digest = reference, source.digest
    plugin.module_name = module.__name__
    plugin.location = _locate_definition(function) or str(path)
    return plugin


def _explain_missing_callable(namespace: Mapping[str, Any], name: str) -> str:
    if name in namespace:
        return f"defines {name} as {type(namespace[name]).__name__}, but it must be callable"
    names = [key for key, value in namespace.items() if callable(value)]
    defined_names = [
        key for key in names if getattr(namespace[key], "__module__", "") == namespace["__name__"]
    ]
    suggestions = difflib.get_close_matches(name, names, n=1) or defined_names[:5]
    advice = f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""
    return f"does not define {name}{advice}"


def _locate_definition(function: Any) -> str | None:
    with contextlib.suppress(AttributeError, TypeError, OSError):
        if inspect.isclass(function):
            return f"{inspect.getfile(function)}:{vars(function).get('__firstlineno__', 1)}"
        code = inspect.unwrap(function).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"
    return None
