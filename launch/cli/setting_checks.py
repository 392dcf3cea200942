"""Checks that a command reads the settings that it is given."""

import copy
from argparse import Namespace
from collections.abc import Collection

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.checks import describe_unread_option, inspect_options
from launch.plugins.context import open_cpu_process
from launch.plugins.options import OPTION_PREFIX
from launch.progress import log_message
from launch.runs import run_files
from launch.runs.effective_settings import (
    describe_unread_settings,
    list_file_settings,
    refuse_or_warn,
)
from launch.task import get_task
from roadjax_common.settings import flatten_settings


def check_command_settings(config: ConfigDict, flags: Namespace) -> None:
    """Raises `UsageError` for an unread override, and warns of an unread setting in a config file.

    If `--workdir` holds a run, an override that only this config leaves unread is a warning too.
    An option that only causes a warning is removed from `config`.
    """
    for key in flags.overrides:
        if not key.startswith(flags.command.key_prefixes) and f"config.{key}" not in flags:
            raise UsageError(f"--config.{key} has no effect on this command; see its --help")
    options, config = config.get("options", {}), copy.deepcopy(config)
    config.update_from_flattened_dict(flags.command.get_implied_settings(flags))
    for name in _check_options(config, flags) if options else ():
        del options[name]
    is_stored = "workdir" in flags and (flags.workdir / run_files.CONFIG_FILE).exists()
    refuse_or_warn(describe_unread_settings([config], flags.overrides), is_stored, "--config.")
    if flags.config:
        values = flatten_settings(config)
        file_keys = list_file_settings(flags.config, config.task, values, flags.overrides)
        for problem in describe_unread_settings([config], file_keys):
            log_message(f"warning: {problem}")


def _check_options(config: ConfigDict, flags: Namespace) -> Collection[str]:
    """Returns the config file's options that are unread after an override replaced a plug-in.

    Any other unread option raises `UsageError`.
    """
    if getattr(flags, "coordinator", None):  # a host joins its cluster before it starts a backend
        with open_cpu_process() as call_function:
            usage = call_function(inspect_options, config)
    else:
        usage = inspect_options(config)
    is_plugin_overridden = any(key in flags.overrides for key in get_task(config.task).plugin_keys)
    for name in usage.unread_names:
        problem = describe_unread_option(name, [usage])
        if not is_plugin_overridden or OPTION_PREFIX + name in flags.overrides:
            raise UsageError(problem)
        log_message(f"warning: {problem}")
    return usage.unread_names
