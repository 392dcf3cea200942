"""The root parser: `train`, `sweep`, `report`, and one group of subcommands per task."""

from importlib.metadata import version
from typing import Any

from launch.arguments import (
    Command,
    CommandParser,
    add_command,
    add_config_flag,
    add_trust_flag,
    parse_path,
    parse_positive_integer,
)
from launch.cli import handlers
from launch.errors import SweepError
from launch.task import get_tasks


def build_parser() -> CommandParser:
    """Returns the parser for every argument except `--config.KEY` overrides."""
    parser = CommandParser(prog="roadjax", description="Road-traffic research in JAX.")
    parser.add_argument("--version", action="version", version=version("roadjax"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_train_command(subparsers)
    _add_sweep_command(subparsers)
    _add_report_command(subparsers)
    for name, task in get_tasks().items():
        task_parser = subparsers.add_parser(name, help=task.summary)
        task.add_commands(task_parser.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _add_train_command(subparsers: Any) -> None:
    summary = "train or resume a run, evaluate it, and save its figures"
    parser = add_command(subparsers, "train", summary, Command(handlers.run_train))
    add_config_flag(parser)
    parser.add_argument(
        "--workdir", required=True, type=parse_path, metavar="DIR", help="the run directory"
    )
    add_trust_flag(parser)
    group = parser.add_argument_group("multi-host detector training: run the command on each host")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="host 0; or auto, under Slurm")
    group.add_argument("--processes", type=parse_positive_integer, metavar="N", help="host count")
    group.add_argument("--process-id", type=int, metavar="I", help="this host's index, from 0")


def _add_sweep_command(subparsers: Any) -> None:
    summary = "train or resume every run of a sweep, and write its report"
    command = Command(handlers.run_sweep, starts_jobs=True, error_type=SweepError)
    parser = add_command(subparsers, "sweep", summary, command)
    add_config_flag(parser)
    parser.add_argument(
        "--workdir", required=True, type=parse_path, metavar="DIR", help="the sweep directory"
    )
    for flag, flag_help in (
        ("--seeds", "use seeds 0 to N − 1 instead of the config file's"),
        ("--jobs", "concurrent jobs (default: one per GPU, or else per core)"),
        ("--group-size", "the maximum number of NFQI runs in one process"),
    ):
        parser.add_argument(flag, type=parse_positive_integer, metavar="N", help=flag_help)
    parser.add_argument("--list", action="store_true", help="check and list the runs; start none")
    parser.add_argument("--executor", choices=("local", "slurm"), default="local")
    parser.add_argument(
        "--slurm",
        action="append",
        default=[],
        metavar="OPTION[=VALUE]",
        help="an sbatch option, such as partition=gpu; may be repeated",
    )
    _add_mixed_code_flag(parser)
    add_trust_flag(parser)


def _add_report_command(subparsers: Any) -> None:
    summary = "write the HTML report and tables of a run or a sweep"
    command = Command(handlers.run_report, key_prefixes=())
    parser = add_command(subparsers, "report", summary, command)
    parser.epilog = None
    parser.add_argument("directory", type=parse_path, metavar="DIR", help="a --workdir")
    parser.add_argument(
        "--baseline", metavar="NAME", help="the variant or controller for paired comparisons"
    )
    _add_mixed_code_flag(parser)


def _add_mixed_code_flag(parser: CommandParser) -> None:
    summary = "compare and average runs that different code or releases trained"
    parser.add_argument("--allow-mixed-code", action="store_true", help=summary)
