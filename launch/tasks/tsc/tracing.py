"""Checks that a run would start, by creating its controllers and tracing one update."""

import contextlib
import copy
import functools
from pathlib import Path

from ml_collections import ConfigDict
from more_itertools import consume

from launch.errors import UsageError
from launch.plugins import load_plugins
from launch.progress import log_message
from launch.tasks.tsc.checks import check_config
from launch.tasks.tsc.controllers.factories import get_controller_factory
from launch.tasks.tsc.controllers.names import is_factory_name, is_run_name, list_controller_names
from launch.tasks.tsc.controllers.stored_runs import load_controller
from roadjax_common.plugins import Plugins, is_reference
from tsc.collection import require_matching_masks
from tsc.config import SYNTHETIC_SCENARIOS, default_config, get_seeds, resolve_timing
from tsc.controllers.baselines import max_wave
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import bind_mask_rules, configure_rules, replace_rules
from tsc.errors import SumoMissingError
from tsc.evaluation.comparison import require_held_out_seeds
from tsc.model_kinds import get_model_kind
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.sumo.simulator import Simulator

_EXAMPLE_SCENARIO = "town:0"  # stands for `towns`


def trace_run(config: ConfigDict) -> None:
    """Raises what creating the run's controllers, or its first update, would raise."""
    dataset, plugins = check_config(config), load_plugins(config)
    if dataset:
        network, timing = dataset.network, dataset.provenance.timing
        if get_model_kind(config.model.kind).reads_zones:
            require_matching_masks(dataset, bind_mask_rules(config.policy, plugins))
    else:
        try:
            network, timing = load_example_network(config)
        except SumoMissingError as error:  # the jobs may run on other machines
            log_message(f"warning: shapes were not traced, because {error}")
            return
    for name in dict.fromkeys(list_controller_names(config)):
        controller = _create_untuned_controller(name, network, timing, plugins)
        if name == config.policy.controller:
            configure_rules(controller, config.policy, plugins)
        if name in (config.policy.controller, *config.evaluation.baselines):
            purpose = f"training or tuning {name}"
            require_held_out_seeds(get_seeds(config.evaluation), controller.training_seeds, purpose)
        if controller.required_network and not controller.required_network.has_same_layout(network):
            raise UsageError(
                f"{name} was built for a network with other lanes or phases than "
                f"{config.scenario}; use the scenario that it was built for"
            )
    with contextlib.suppress(SumoMissingError):
        _simulate_plugin_decisions(config, timing, plugins)
    if not config.policy.controller:
        from tsc.tracing import trace_training  # deferred, because it imports JAX

        trace_training(config, network, timing, plugins)


def _simulate_plugin_decisions(config: ConfigDict, timing: Timing, plugins: Plugins) -> None:
    """Runs two decisions of each plug-in controller, and of `max-wave` with the plug-in rules.

    They cannot be traced, and a faulty baseline or rule might otherwise fail only after training.
    """
    names = [*filter(is_reference, dict.fromkeys(list_controller_names(config)))]
    rules = [*filter(is_reference, config.policy.rules)]
    is_simulated = (
        not config.replay.path or config.validation.episodes or config.evaluation.episodes
    )
    if not ((names or rules) and is_simulated):
        return
    config = copy.deepcopy(config)
    config.update(duration_s=2.0 * timing.decision_s, sumo={"workers": 1})
    if config.scenario == SYNTHETIC_SCENARIOS:
        config.scenario = _EXAMPLE_SCENARIO
    with Simulator(config, plugins=plugins) as simulator:
        arguments = simulator.network, simulator.timing
        controllers = [get_controller_factory(name, plugins)(*arguments) for name in names]
        if config.policy.controller in names:  # its rules may depend on its scorer
            controllers[0] = configure_rules(controllers[0], config.policy, plugins)
        elif rules:
            controllers.append(replace_rules(max_wave(*arguments), rules, plugins))
        for controller in controllers:
            consume(iter(simulator.record_episodes(controller, [0])))


def load_example_network(config: ConfigDict) -> tuple[Network, Timing]:
    """Returns the network and timing of the scenario, or of one synthetic scenario for `towns`."""
    scenario = _EXAMPLE_SCENARIO if config.scenario == SYNTHETIC_SCENARIOS else config.scenario
    network, step_ms = _load_network(scenario, Path.cwd(), tuple(config.paper.items()))
    return network, resolve_timing(config, step_ms)


@functools.cache
def _load_network(
    scenario: str, working_directory: Path, paper_items: tuple
) -> tuple[Network, int]:
    """Returns the network and the simulation step in ms, once for all the variants of a sweep."""
    config = default_config()
    config.update(scenario=scenario, paper=dict(paper_items), sumo={"workers": 1})
    with Simulator(config) as simulator:
        return simulator.network, simulator.scenario.step_ms


def _create_untuned_controller(
    name: str, network: Network, timing: Timing, plugins: Plugins
) -> Controller:
    """As `create_controller`, but `tuned` keeps the scenario's programs, as a search is slow."""
    if is_run_name(name):
        return load_controller(Path(name).expanduser(), name, network, timing)
    if is_factory_name(name):
        return get_controller_factory(name, plugins)(network, timing)
    return Controller(name, timing)
