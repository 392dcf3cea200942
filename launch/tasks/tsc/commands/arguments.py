"""The flags of the subcommands of `roadjax tsc`."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from launch.arguments import (
    Command,
    CommandParser,
    add_command,
    add_setting_flag,
    add_trust_flag,
    parse_path,
)
from launch.plugins.registry import split_names
from launch.tasks.tsc.commands import handlers
from roadjax_common.settings import flatten_settings
from tsc.config import default_config

_SCENARIO_KEYS = ("scenario", "duration_s", "paper.", "timing.")
_CONTROLLER_KEYS = tuple(
    key
    for key in flatten_settings(default_config())
    if key.startswith(("policy.", "cost.")) and key not in ("policy.controller", "cost.kind")
)
_SIMULATION_KEYS = (*_SCENARIO_KEYS, *_CONTROLLER_KEYS, "tuning.", "faults.", "options.")
_VARIATION_KEYS = ("jax.departure_jitter_s", "jax.demand_spread", "jax.driver_spread")
_CONTROLLER_HELP = (
    "fixed, tuned, actuated, max-pressure, max-wave, pretrained, a run directory or FILE.py:NAME"
)


def add_commands(subparsers: Any) -> None:
    """Adds `inspect`, `collect`, `evaluate` and `play`."""
    _add_inspect_command(subparsers)
    _add_collect_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_play_command(subparsers)


def _add_inspect_command(subparsers: Any) -> None:
    summary = "list a scenario's signals, and plot its network"
    parser = _add_scenario_command(
        subparsers, "inspect", summary, handlers.run_inspect, _SCENARIO_KEYS
    )
    parser.add_argument("--out", type=parse_path, metavar="IMAGE", help="(default: in the cache)")
    parser.add_argument(
        "--save", type=parse_path, metavar="FILE.json", help="the network, for use without SUMO"
    )


def _add_collect_command(subparsers: Any) -> None:
    summary = "record episodes as a replay dataset"
    parser = _add_scenario_command(
        subparsers, "collect", summary, handlers.run_collect, (*_SIMULATION_KEYS, *_VARIATION_KEYS)
    )
    add_setting_flag(parser, "--simulator", "simulator", "S", "sumo or jax")
    _add_episode_flags(parser, "replay")
    add_setting_flag(parser, "--controller", "replay.controller", "C", _CONTROLLER_HELP)
    add_trust_flag(parser)
    add_setting_flag(
        parser, "--exploration", "replay.exploration", "P", "probability of a random phase"
    )
    parser.add_argument(
        "--out", required=True, type=parse_path, metavar="DIR", help="a new directory"
    )


def _add_evaluate_command(subparsers: Any) -> None:
    summary = "compare controllers"
    parser = _add_scenario_command(subparsers, "evaluate", summary, handlers.run_evaluate)
    _add_episode_flags(parser, "evaluation")
    parser.add_argument("--controller", required=True, metavar="C[,C...]", help=_CONTROLLER_HELP)
    add_trust_flag(parser)
    parser.add_argument(
        "--simulator",
        choices=("sumo", "jax", "sumo,jax", "jax,sumo"),
        default="sumo",
        metavar="S[,S]",
        help="sumo (the default), jax, or sumo,jax to compare them",
    )
    parser.add_argument(
        "--sumo-output", type=parse_path, metavar="DIR", help="save SUMO's output files"
    )


def _add_play_command(subparsers: Any) -> None:
    summary = "show one episode in sumo-gui, or render it as a video"
    parser = _add_scenario_command(subparsers, "play", summary, handlers.run_play)
    parser.add_argument("--controller", required=True, metavar="C[,C...]", help=_CONTROLLER_HELP)
    add_trust_flag(parser)
    add_setting_flag(parser, "--seed", "evaluation.seed", "S", "the episode's seed")
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("--gui", action="store_true", help="show it in sumo-gui")
    output.add_argument("--out", type=parse_path, metavar="VIDEO", help="a new .mp4, .webm or .gif")


def _add_scenario_command(
    subparsers: Any,
    name: str,
    summary: str,
    handler: Callable,
    key_prefixes: tuple[str, ...] = _SIMULATION_KEYS,
) -> CommandParser:
    command = Command(handler, "tsc", key_prefixes, get_implied_settings=_get_controller_settings)
    parser = add_command(subparsers, name, summary, command)
    parser.add_argument(
        "config.scenario", metavar="SCENARIO", help="the path of a .sumocfg, paper, or town:SEED"
    )
    protocol_help = "safe (the default), resco, or paper (the default on that scenario)"
    parser.add_argument("--protocol", dest="config.protocol", metavar="P", help=protocol_help)
    add_setting_flag(parser, "--demand-scale", "demand_scale", "X", "multiplies the demand")
    add_setting_flag(parser, "--duration", "duration_s", "SECONDS", "0 uses the scenario's end")
    return parser


def _add_episode_flags(parser: CommandParser, section: str) -> None:
    add_setting_flag(parser, "--episodes", f"{section}.episodes", "N", "the number of episodes")
    add_setting_flag(parser, "--seed", f"{section}.seed", "S", "episode i uses seed S + i")
    add_setting_flag(parser, "--workers", "sumo.workers", "N", "processes; 0 uses every core")
    add_setting_flag(parser, "--backend", "sumo.backend", "B", "libsumo or traci")
    add_setting_flag(
        parser, "--sumo-binary", "sumo.binary", "PROGRAM", "for traci: sumo-gui or a path"
    )


def _get_controller_settings(flags: Namespace) -> dict[str, Any]:
    """Returns settings that read what `--controller` reads.

    `shared` reads every rule and cost setting. The handlers check the actual controllers.
    """
    names = (name.strip() for name in split_names(getattr(flags, "controller", "")))
    return {"evaluation.baselines": tuple(names), "model.kind": "shared"}
