"""Builds a validated config from the defaults, a config file and `--config.KEY=VALUE` overrides."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.options import OPTION_PREFIX, convert_option, parse_option
from launch.plugins.registry import add_search_directory, split_names
from launch.settings import get_default, list_nested_references, load, select_task_name
from launch.task import get_task
from roadjax_common.settings import flatten_settings

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number"}


def resolve_config(
    name_or_file: str | None, overrides: Mapping[str, str], task_name: str = ""
) -> ConfigDict:
    """Returns the defaults, updated by the config file and then by the overrides.

    Args:
        name_or_file: The name of a built-in config, the path of a Python file, or None.
        overrides: Command-line text by dotted key.
        task_name: The task that the config must have, if any.
    """
    file_values = flatten_settings(load(name_or_file)[0]) if name_or_file is not None else {}
    task_name = select_task_name(file_values, name_or_file, task_name)
    return build_config(task_name, file_values | parse_overrides(task_name, overrides))


def build_config(task_name: str, values: Mapping[str, Any]) -> ConfigDict:
    """Returns the task's default config, updated by `values` (by dotted key) and validated."""
    task = get_task(task_name)
    config = task.create_default_config()
    for key, value in values.items():
        if key.startswith(OPTION_PREFIX):
            name = key.removeprefix(OPTION_PREFIX)
            config.options[name] = convert_option(name, value)
            continue
        default = get_default(task_name, key)
        if type(value) is type(default) and value == default:
            continue
        try:
            if value is None:  # ml_collections accepts None for a field of any type
                raise TypeError
            config.update_from_flattened_dict({key: value})
        except TypeError:
            raise UsageError(f"{key} is {value!r}, but must be like {default!r}") from None
    task.validate_config(config)
    return config


def parse_overrides(task_name: str, overrides: Mapping[str, str]) -> dict[str, Any]:
    """Returns each override's text converted to the type of the setting's default.

    The plug-in files that the overrides name become relative to the working directory.
    """
    values = {key: _parse_value(task_name, key, text) for key, text in overrides.items()}
    add_search_directory(list_nested_references(values), Path())
    return values


def _parse_value(task_name: str, key: str, text: str) -> Any:
    if key.startswith(OPTION_PREFIX):
        return parse_option(text)
    default = get_default(task_name, key)
    if not isinstance(default, tuple):
        return _parse_scalar(key, text, type(default))
    item_type = type(default[0]) if default else get_task(task_name).list_item_types[key]
    unbracketed_text = re.sub(r"^\s*[(\[](.*)[)\]]\s*$", r"\1", text)
    items = (item.strip(" '\"") for item in split_names(unbracketed_text))
    return tuple(_parse_scalar(key, item, item_type) for item in items if item)


def _parse_scalar(key: str, text: str, value_type: type) -> Any:
    try:
        if value_type is bool:
            return {"true": True, "false": False}[text.lower()]
        return value_type(text)
    except KeyError, ValueError:
        raise UsageError(
            f"{key} is {text!r}, but must be {_TYPE_DESCRIPTIONS[value_type]}"
        ) from None
