"""Reads config files. A config file may import `load` and `changes_in` to extend another."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.importer import import_source
from launch.plugins.options import OPTION_PREFIX
from launch.plugins.registry import add_search_directory
from launch.plugins.sources import read_file_source
from launch.plugins.tracebacks import describe_exception, translate_error
from launch.task import get_task, get_tasks
from roadjax_common.plugins import is_reference
from roadjax_common.settings import flatten_settings

_BUILT_IN_DIRECTORY = Path(__file__).parent.parent / "configs"


def list_built_in_configs() -> list[str]:
    """Returns the names of the files in `configs/`, such as `tsc/paper`."""
    return sorted(f"{path.parent.name}/{path.stem}" for path in _BUILT_IN_DIRECTORY.glob("*/*.py"))


def find_config_file(name_or_file: str) -> Path:
    """Returns the path of a built-in config, or of an existing file."""
    names = list_built_in_configs()
    if name_or_file in names:
        return _BUILT_IN_DIRECTORY / f"{name_or_file}.py"
    if not (path := Path(name_or_file).expanduser()).is_file():
        raise UsageError(
            f"no config {name_or_file}; give a Python file or one of {', '.join(names)}"
        )
    return path


def load(name_or_file: str, also: str = "") -> tuple[ConfigDict, Any]:
    """Executes a config file, and returns the values of `get_config()` and of `also()`.

    Args:
        name_or_file: The name of a built-in config, or the path of a Python file.
        also: The name of a second function to call, such as `get_sweep`. Its value is None if the
            file does not define it.
    """
    path = find_config_file(name_or_file)
    directory = path.parent.resolve()
    try:
        namespace = vars(import_source(read_file_source(directory, path.name), is_cached=False))
        config, extra = (namespace.get(name, lambda: None)() for name in ("get_config", also))
    except Exception as error:  # the file is arbitrary user code
        if isinstance(translated := translate_error(error), UsageError):
            raise translated from None
        raise UsageError(f"{path} failed with {describe_exception(error)}") from None
    if not isinstance(config, ConfigDict):
        raise UsageError(f"{path} must define get_config(), which returns a ConfigDict")
    add_search_directory(list_nested_references(config), directory)
    return config, extra


def list_nested_references(value: Any) -> Iterator[str]:
    """Yields the plug-in references in a setting's value, or in a section or mapping of values."""
    if isinstance(value, Mapping | ConfigDict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from list_nested_references(item)
    elif isinstance(value, str) and is_reference(value):
        yield value


def changes_in(name_or_file: str) -> dict[str, Any]:
    """Returns the non-default settings of a config by dotted key, for use as a sweep variant."""
    values = flatten_settings(load(name_or_file)[0])
    task_name = select_task_name(values, name_or_file)
    return {
        key: value
        for key, value in values.items()
        if key.startswith(OPTION_PREFIX) or value != get_default(task_name, key)
    }


def select_task_name(
    file_values: Mapping[str, Any], name_or_file: str | None, required_name: str = ""
) -> str:
    """Returns the task that a config file sets, or else `required_name`, or else the first task.

    Args:
        file_values: The file's settings by dotted key.
        name_or_file: The file, for the error message.
        required_name: The only task that the command accepts, if any.
    """
    allowed_names = [required_name] if required_name else list(get_tasks())
    task_name = file_values.get("task", allowed_names[0])
    if task_name not in allowed_names:
        raise UsageError(
            f"{name_or_file} has task {task_name!r}, but must have {' or '.join(allowed_names)}"
        )
    return task_name


def get_default(task_name: str, key: str) -> Any:
    """Returns the default of the dotted `key`. The error for an unknown key suggests others."""
    defaults = get_task(task_name).default_settings
    if key in defaults:
        return defaults[key]
    suffix_matches = [name for name in defaults if name.endswith(f".{key}")]
    if suggestions := suffix_matches or difflib.get_close_matches(key, defaults, n=1):
        raise UsageError(f"there is no setting {key}; did you mean {' or '.join(suggestions)}?")
    raise UsageError(f"there is no setting {key}; {task_name}/config.py lists them all")
