"""Building blocks for the argument parsers of the CLI and of each task.

An argument whose `dest` is `config.KEY` overrides the setting KEY.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.settings import get_default, list_built_in_configs
from launch.task import get_tasks

CommandOutput = tuple[dict, str]  # the document that `--json` prints, and the text otherwise


@dataclass(frozen=True)
class Command:
    """How the CLI runs a subcommand. The parsed flags hold it as `flags.command`."""

    handler: Callable[[ConfigDict, argparse.Namespace], CommandOutput]
    task_name: str = ""  # empty if the config file selects the task
    key_prefixes: tuple[str, ...] = ("",)  # of the settings it reads, besides those with a flag
    # If true, the handler resolves the config itself, and only its subprocesses compile.
    starts_jobs: bool = False
    error_type: type[Exception] = UsageError  # raised after printing a document with an "error"
    # Returns settings that other flags replace, for the check for unread overrides.
    get_implied_settings: Callable[[argparse.Namespace], Mapping[str, Any]] = lambda _: {}


class CommandParser(argparse.ArgumentParser):
    """A parser that rejects abbreviated flags, and raises `UsageError` instead of exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def parse_path(text: str) -> Path:
    """Returns a non-empty path with `~` expanded."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def parse_positive_integer(text: str) -> int:
    """Returns a decimal integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_command(subparsers: Any, name: str, summary: str, command: Command) -> CommandParser:
    """Adds the subcommand `name` with a `--json` flag, and returns its parser."""
    task_names = [command.task_name] if command.task_name else get_tasks()
    files = " or ".join(f"{task_name}/config.py" for task_name in task_names)
    epilog = f"Settings from {files} are given as --config.KEY=VALUE."
    parser = subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.set_defaults(command=command, config=None, trust_code=False)
    return parser


def add_trust_flag(parser: CommandParser) -> None:
    """Adds `--trust-code`, for a command that can load a run."""
    summary = "execute the plug-ins that are stored in the runs that this command loads"
    parser.add_argument("--trust-code", action="store_true", help=summary)


def add_setting_flag(
    parser: CommandParser, flag: str, key: str, metavar: str, summary: str
) -> None:
    """Adds `flag` as a short form of `--config.KEY`, with the default in its help."""
    default = get_default(parser.get_default("command").task_name, key)
    parser.add_argument(
        flag, dest=f"config.{key}", metavar=metavar, help=f"{summary} (default: {default})"
    )


def add_config_flag(parser: CommandParser) -> None:
    """Adds a required `--config`, whose help lists the built-in configs of the command's task."""
    task_name = parser.get_default("command").task_name
    names = [name for name in list_built_in_configs() if name.startswith(task_name)]
    summary = f"a Python file, or one of {', '.join(names)}"
    parser.add_argument("--config", required=True, metavar="NAME_OR_FILE", help=summary)
