"""The entry point of `roadjax`: resolves the config, runs a command, and sets the exit status."""

import io
import json
import sys
from argparse import Namespace
from collections.abc import Sequence

from launch.cli.parser import build_parser
from launch.cli.setting_checks import check_command_settings
from launch.config_loader import resolve_config
from launch.errors import REPORTED_ERRORS, USER_ERRORS, UsageError
from launch.interrupts import SignalInterrupt, raise_on_signal
from launch.performance import enable_compilation_cache
from launch.plugins import allow_stored_code
from launch.plugins.registry import pin_sources
from launch.plugins.tracebacks import translate_error
from launch.progress import escape_control_characters, log_message, silence_library_logs

_OVERRIDE_PREFIX = "--config."


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments for argparse, and the text of each `--config.KEY` by dotted key."""
    other_arguments, overrides = [], {}
    arguments = iter(argv)
    for argument in arguments:
        if not argument.startswith(_OVERRIDE_PREFIX):
            other_arguments.append(argument)
            continue
        key, separator, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not separator and (value := next(arguments, "--")).startswith("--"):
            raise UsageError(f"{argument} needs a value; write {argument}=VALUE")
        overrides[key] = value
    return other_arguments, overrides


def _parse_flags(argv: Sequence[str]) -> Namespace:
    """Returns the flags, with every override and short setting flag in `flags.overrides`."""
    other_arguments, overrides = split_overrides(argv)
    flags = build_parser().parse_args(other_arguments)
    for name, value in vars(flags).items():
        if value is not None and name.startswith("config."):
            overrides[name.removeprefix("config.")] = value
    flags.overrides = overrides
    return flags


def _run_command(flags: Namespace) -> int:
    command, config = flags.command, None
    if not command.starts_jobs:  # a sweep's config must be valid only with each variant applied
        config = resolve_config(flags.config, flags.overrides, command.task_name)
        check_command_settings(config, flags)
        enable_compilation_cache()
    document, text = command.handler(config, flags)
    print(json.dumps(document, indent=1) if flags.json else escape_control_characters(text))
    if "error" in document:  # the printed results are partial
        raise command.error_type(document["error"])
    return 128 + document["stopped_by"] if "stopped_by" in document else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv` (default: `sys.argv[1:]`), and returns its exit status.

    The status is 0 on success, 1 if SUMO or a sweep's run failed, 2 for a user error, and
    128 + N after signal N.
    """
    silence_library_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may be unable to encode a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with raise_on_signal():
            flags = _parse_flags(sys.argv[1:] if argv is None else argv)
            with pin_sources(), allow_stored_code(flags.trust_code):
                return _run_command(flags)
    except Exception as error:
        if not isinstance(reported_error := translate_error(error), REPORTED_ERRORS):
            raise
        log_message(f"roadjax: {reported_error}")
        return 2 if isinstance(reported_error, USER_ERRORS) else 1
    except SignalInterrupt as interrupt:
        log_message("roadjax: stopped; `train` and `sweep` resume when they are run again")
        return 128 + interrupt.signal_number
