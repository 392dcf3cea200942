"""Checks a config against its plug-ins, which it imports: their options, and their shapes."""

import difflib
import inspect
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from launch.errors import REPORTED_ERRORS
from launch.plugins.loading import list_references, load_plugin
from launch.plugins.options import OPTION_PREFIX, list_parameters
from launch.plugins.tracebacks import create_plugin_error, translate_error
from launch.task import get_task


class OptionUsage(NamedTuple):
    """How the plug-ins of one config use its options. Both mappings are keyed by reference."""

    unread_names: Collection[str] = ()  # of the options that no plug-in accepts
    changed_values: Mapping[str, dict[str, Any]] = {}  # bound options that are not the default
    optional_names: Mapping[str, list[str]] = {}  # of the parameters that have a default


def inspect_options(config: ConfigDict) -> OptionUsage:
    """Loads the plug-ins of `config`, and returns which options they accept."""
    unread_names, changed_values, optional_names = set(config.options), {}, {}
    for reference in list_references(config):
        plugin = load_plugin(reference, config.options)
        unread_names -= plugin.keywords.keys()
        defaults = {
            name: default
            for name, default in list_parameters(plugin.func).items()
            if default is not inspect.Parameter.empty
        }
        optional_names[reference] = list(defaults)
        changed_values[reference] = {
            name: value
            for name, value in plugin.keywords.items()
            if name not in defaults or repr(value) != repr(defaults[name])
        }
    return OptionUsage(sorted(unread_names), changed_values, optional_names)


def describe_unread_option(name: str, usages: Collection[OptionUsage]) -> str:
    """Returns the message, with a suggestion, for an option that none of `usages` reads."""
    names_by_reference = {
        reference: names for usage in usages for reference, names in usage.optional_names.items()
    }
    problem = f"{OPTION_PREFIX}{name} has no effect, because"
    if not names_by_reference:
        return f"{problem} no setting names a plug-in; remove it, or name one as FILE.py:NAME"
    known_names = sorted({name for names in names_by_reference.values() for name in names})
    if matches := difflib.get_close_matches(name, known_names, n=1):
        advice = f"did you mean {OPTION_PREFIX}{matches[0]}?"
    elif known_names:
        advice = f"remove it, or use one of {', '.join(known_names)}"
    else:
        advice = "remove it, or add that parameter"
    return f"{problem} it is not a parameter of {' or '.join(names_by_reference)}; {advice}"


def check_shapes(config: ConfigDict) -> None:
    """Calls `Task.trace_shapes`. An exception that a plug-in causes becomes a `UserError`."""
    plugins = [load_plugin(reference, config.options) for reference in list_references(config)]
    try:
        get_task(config.task).trace_shapes(config)
    except Exception as error:
        if isinstance(translated := translate_error(error), REPORTED_ERRORS):
            raise translated from None
        if not plugins:
            raise
        # The plug-in has returned, so the traceback has no frame of it.
        locations = " or ".join(plugin.location for plugin in plugins)
        references = " or ".join(plugin.reference for plugin in plugins)
        prefix = f"{locations}: the result of {references} cannot be used"
        raise create_plugin_error(prefix, error) from None
