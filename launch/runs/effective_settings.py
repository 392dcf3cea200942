"""Refuses settings that are never read, and sweep variants that would train identical runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.checks import OptionUsage
from launch.plugins.options import OPTION_PREFIX
from launch.progress import log_message
from launch.runs import run_files
from launch.runs.state_reader import read_state_in_subprocess
from launch.settings import list_built_in_configs
from launch.task import SettingEffects, StateReader, get_task
from roadjax_common.settings import flatten_settings


def refuse_or_warn(problems: Sequence[str], is_stored: bool, prefix: str = "") -> None:
    """Raises `UsageError` for the first problem, or logs each as a warning if `is_stored`.

    Args:
        problems: Messages about settings that have no effect.
        is_stored: Whether the run or sweep exists. The command that created it must still open it.
        prefix: Text before the error message, such as the flag's `--config.`.
    """
    if problems and not is_stored:
        raise UsageError(
            f"{prefix}{problems[0]}; remove it, or change the setting that it depends on"
        )
    for problem in problems:
        log_message(f"warning: {problem}")


def _find_unread_keys(effects: SettingEffects, config: ConfigDict) -> dict[str, str]:
    """Returns the reason for each key that is never read."""
    keys = get_task(config.task).default_settings
    rules = list(effects.list_unread(config))[::-1]  # the first reason has priority
    return {key: reason for prefixes, reason in rules for key in keys if key.startswith(prefixes)}


def describe_unread_settings(configs: Collection[ConfigDict], keys: Collection[str]) -> list[str]:
    """Returns a message for each of `keys` that none of `configs` reads."""
    if not keys:
        return []
    task = get_task(next(iter(configs)).task)
    effects = task.create_setting_effects(keys, read_state_in_subprocess)
    unread = [_find_unread_keys(effects, config) for config in configs]
    return [
        f"{key} has no effect, because {unread[0][key]}"
        for key in keys
        if all(key in reasons for reasons in unread)
    ]


def list_file_settings(
    source: str, task_name: str, values: Mapping[str, Any], overrides: Collection[str]
) -> list[str]:
    """Returns the keys whose `values` a user's config file, `source`, changed from the defaults."""
    if source in list_built_in_configs():
        return []
    defaults = get_task(task_name).default_settings
    return [
        key
        for key in defaults
        if values.get(key, defaults[key]) != defaults[key] and key not in overrides
    ]


def describe_ineffective_variants(
    configs: Mapping[str, ConfigDict],
    changes: Mapping[str, Collection[str]],
    read_state: StateReader = read_state_in_subprocess,
    option_usages: Mapping[str, OptionUsage] | None = None,
) -> Iterator[str]:
    """Yields a message for each duplicate variant, and for each varied key that is never read.

    Args:
        configs: Each variant's config, by name.
        changes: The keys that each variant sets, by name.
        read_state: Reads the checkpoint of a run that a setting names.
        option_usages: How each variant's plug-ins use its options, by name.
    """
    varied_keys = {key: None for keys in changes.values() for key in keys}
    task = get_task(next(iter(configs.values())).task)
    effects = task.create_setting_effects(varied_keys, read_state)
    unread = {name: _find_unread_keys(effects, config) for name, config in configs.items()}
    first_names: dict[str, str] = {}
    for name, config in configs.items():
        values = run_files.select_result_settings(config) | effects.normalize_values(config)
        values = {key: value for key, value in values.items() if not key.startswith(OPTION_PREFIX)}
        usage = (option_usages or {}).get(name, OptionUsage())
        identity = repr((values | dict.fromkeys(unread[name]), usage.changed_values))
        if (other := first_names.setdefault(identity, name)) != name:
            reason = _explain_equal_runs(varied_keys, config, configs[other], unread[name], usage)
            yield f"the variants {other} and {name} cannot differ: {reason}"
    for key in varied_keys:
        names = [name for name in configs if key in changes[name]]
        if all(key in unread[name] for name in names):
            yield f"variant {names[0]}: {key} has no effect, because {unread[names[0]][key]}"


def _explain_equal_runs(
    varied_keys: Collection[str],
    config: ConfigDict,
    other: ConfigDict,
    unread: Mapping[str, str],
    usage: OptionUsage,
) -> str:
    values, other_values = flatten_settings(config), flatten_settings(other)
    keys = [key for key in varied_keys if values.get(key, ...) != other_values.get(key, ...)]
    if not keys:
        return "their settings are equal"
    if (key := keys[0]) in unread:
        return f"{key} has no effect, because {unread[key]}"
    if key.startswith(OPTION_PREFIX) and (key not in values or key not in other_values):
        value = (values | other_values)[key]
        return f"{key}={value!r} is the default of their plug-ins, or none of them accepts it"
    if key.removeprefix(OPTION_PREFIX) in usage.unread_names:
        return f"{key} has no effect, because no plug-in of theirs accepts it"
    return f"{key}={other[key]!r} and {key}={config[key]!r} give the same results here"
