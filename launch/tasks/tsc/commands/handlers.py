"""The subcommands of `roadjax tsc`. Imports are local so that `--help` starts quickly."""

import contextlib
from argparse import Namespace
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from launch.arguments import CommandOutput
from launch.errors import UsageError, require_new_file
from launch.progress import track_progress
from tsc.config import default_config, get_seeds

if TYPE_CHECKING:
    from tsc.controllers.interface import Controller
    from tsc.sumo.simulator import Simulator


def run_collect(config: ConfigDict, flags: Namespace) -> CommandOutput:
    """Writes a replay dataset to `--out`."""
    import msgspec

    from launch.tasks.tsc.scenario_warnings import select_simulator
    from tsc import collection

    replay = config.replay
    with _open_controllers(config, [replay.controller], is_recording=True) as (
        simulator,
        [controller],
    ):
        simulator = select_simulator(simulator, config.simulator)
        dataset = collection.collect(
            simulator, controller, get_seeds(replay), flags.out, replay.exploration
        )
    document = {"path": str(dataset.path), "episodes": len(dataset)}
    label = " in the JAX simulator" if dataset.provenance.jax else ""
    return (
        document | {"provenance": msgspec.to_builtins(dataset.provenance)},
        f"{len(dataset)} episodes of {controller.name} on {config.scenario}{label}: {dataset.path}",
    )


def run_evaluate(config: ConfigDict, flags: Namespace) -> CommandOutput:
    """Evaluates each controller on the same seeds."""
    from launch.tasks.tsc.commands import tables
    from launch.tasks.tsc.controllers.names import split_controller_names
    from launch.tasks.tsc.scenario_warnings import select_simulator
    from tsc.evaluation.comparison import compare

    names = split_controller_names(flags.controller)
    seeds = get_seeds(config.evaluation)
    if not seeds:
        raise UsageError("--episodes is 0, but must be more than 0")
    if flags.sumo_output and flags.simulator == "jax":
        raise UsageError("--sumo-output needs SUMO; pass --simulator=sumo or --simulator=sumo,jax")
    summaries = {}
    with _open_controllers(config, names) as (simulator, controllers):
        if "jax" in flags.simulator:
            summaries["jax"] = compare(select_simulator(simulator, "jax"), controllers, seeds)
        if "sumo" in flags.simulator:
            summaries["sumo"] = compare(simulator, controllers, seeds, flags.sumo_output)
    result = {"scenario": config.scenario, "demand_scale": config.demand_scale}
    result |= {"fixed_departures": simulator.scenario.has_fixed_departures}
    result |= {"protocol": simulator.protocol, "seeds": list(seeds)}
    result["simulator"] = "sumo" if "sumo" in summaries else "jax"
    result["controllers"] = summaries[result["simulator"]]
    if len(summaries) > 1:
        result["jax_controllers"] = summaries["jax"]
    return result, tables.format_comparison(result)


def run_inspect(config: ConfigDict, flags: Namespace) -> CommandOutput:
    """Describes a scenario's signals, and plots its network."""
    from launch.cache import get_cache_directory
    from launch.tasks.tsc.commands import tables
    from launch.tasks.tsc.scenario_warnings import log_sumo_warnings
    from tsc.evaluation import inspection
    from tsc.network.serialization import write_network
    from tsc.sumo.export.features import list_scenario_features
    from tsc.sumo.loading.geometry import read_geometry
    from tsc.sumo.simulator import Simulator
    from tsc.visualization import maps

    if flags.out:
        require_new_file(flags.out, (".png", ".svg", ".pdf"))
    if flags.save:
        require_new_file(flags.save, (".json",))
    with Simulator(config, track_progress) as simulator:
        scenario = simulator.scenario
        [geometry] = simulator.workers.map(read_geometry, [scenario])
        [unmodeled_features] = simulator.workers.map(list_scenario_features, [scenario])
    log_sumo_warnings(simulator)
    if flags.save:
        flags.save.parent.mkdir(parents=True, exist_ok=True)
        write_network(flags.save, scenario.network)
    file_name = f"{scenario.files_digest[:16]}.png"
    image_path = flags.out or get_cache_directory() / "images" / file_name
    image_path.parent.mkdir(parents=True, exist_ok=True)
    maps.plot_network(geometry, scenario).savefig(image_path, dpi=150)
    document = {"scenario": config.scenario, "protocol": simulator.protocol}
    document |= inspection.describe_scenario(scenario, simulator.timing)
    document["jax_unmodeled"] = unmodeled_features
    document["picture"] = str(image_path)
    return document, tables.format_inspection(document)


def run_play(config: ConfigDict, flags: Namespace) -> CommandOutput:
    """Shows one episode in sumo-gui, or renders one per controller into a video."""
    from launch.tasks.tsc.controllers.names import split_controller_names
    from tsc.visualization import video

    names, seed = split_controller_names(flags.controller), config.evaluation.seed
    if flags.gui:
        if len(names) > 1:
            raise UsageError("--gui shows one controller; use --out to render several side by side")
        config.sumo.update(backend="traci", binary="sumo-gui")
    else:
        require_new_file(flags.out, tuple(video.VIDEO_FORMATS))
    with _open_controllers(config, names) as (simulator, controllers):
        if flags.gui:
            delays_s = [simulator.run_in_gui(controllers[0], seed)]
        else:
            delays_s = video.write_video(simulator, controllers, seed, flags.out)
    delays_by_name = dict(zip(names, delays_s, strict=True))
    lines = [
        f"{name}: delay {delay_s:.1f} s per vehicle" for name, delay_s in delays_by_name.items()
    ]
    document = {"scenario": config.scenario, "seed": seed, "delay_s": delays_by_name}
    if flags.out:
        document["film"] = str(flags.out)
        lines.append(f"Video: {flags.out}")
    return document, "\n".join(lines)


@contextlib.contextmanager
def _open_controllers(
    config: ConfigDict, names: Sequence[str], is_recording: bool = False
) -> Generator[tuple[Simulator, list[Controller]]]:
    """Yields the simulator and the controllers of `names`, and then prints SUMO's warnings.

    If `is_recording`, the mask rules of `config.policy` also apply to the dataset.
    """
    from launch.plugins import load_plugin, load_plugins
    from launch.tasks.tsc.controllers.creation import apply_command_rules, create_studied_controller
    from launch.tasks.tsc.controllers.names import check_controller_names, is_run_name
    from launch.tasks.tsc.controllers.stored_runs import require_trusted_code
    from launch.tasks.tsc.scenario_warnings import log_sumo_warnings, open_simulator
    from roadjax_common.plugins import is_reference

    check_controller_names(names)
    for key, default in default_config().cost.items():
        if config.cost[key] != default and "pretrained" not in names:
            raise UsageError(
                f"cost.{key} has no effect, because the controller is not pretrained; remove it"
            )
    for name in filter(is_run_name, names):
        require_trusted_code(Path(name).expanduser())
    plugins = load_plugins(config)
    plugins |= {name: load_plugin(name, config.options) for name in names if is_reference(name)}
    with open_simulator(config, plugins) as simulator:
        controllers = [
            create_studied_controller(name, simulator, config, plugins) for name in names
        ]
        dataset_rules = simulator.mask_rules if is_recording and simulator.records_zones else None
        yield simulator, apply_command_rules(controllers, config.policy, plugins, dataset_rules)
    log_sumo_warnings(simulator)
