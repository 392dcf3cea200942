"""Prints warnings about a scenario on stderr: those from SUMO, and those about signal programs."""

import textwrap

from ml_collections import ConfigDict

from launch.cache import get_cache_directory
from launch.progress import log_message, log_warnings, track_progress
from roadjax_common.plugins import Plugins
from tsc.signals.program_warnings import describe_timing_warnings
from tsc.sumo.simulator import Simulator

_MAX_KINDS = 5
_MAX_MESSAGE_LENGTH = 200


def open_simulator(config: ConfigDict, plugins: Plugins) -> Simulator:
    """Loads the scenario, and prints its first timing warnings. `tsc inspect` lists them all."""
    simulator = Simulator(config, track_progress, plugins)
    scenario = simulator.scenario
    messages = describe_timing_warnings(scenario.network, simulator.timing, scenario.other_programs)
    log_warnings(messages, "roadjax tsc inspect")
    return simulator


def select_simulator(simulator: Simulator, name: str) -> Simulator:
    """Returns SUMO's `simulator`, or for `jax` the JAX simulator, with a warning of its limits."""
    if name == "sumo":
        return simulator
    from tsc.episode_sources.jax_simulator import JaxSimulator  # deferred, because it imports JAX
    from tsc.jaxsim import list_unmodeled_features

    jax_simulator = JaxSimulator(simulator, get_cache_directory())
    if features := list_unmodeled_features(jax_simulator.loaded_scenario):
        log_message(f"warning: the JAX simulator does not model {'; '.join(features)}")
    return jax_simulator


def log_sumo_warnings(simulator: Simulator) -> None:
    """Prints the count and the first message of each frequent kind since the previous call."""
    if not (groups := simulator.drain_warnings()):
        return
    total_count = sum(group.message_count for group in groups)
    lines = [f"SUMO's warnings, {total_count} in total, with the first of each kind:"]
    lines += [
        f"  {count} × {textwrap.shorten(message, _MAX_MESSAGE_LENGTH)}"
        for message, count in groups[:_MAX_KINDS]
    ]
    if other_count := sum(group.message_count for group in groups[_MAX_KINDS:]):
        lines.append(f"  {other_count} of other kinds")
    log_message("\n".join(lines))
