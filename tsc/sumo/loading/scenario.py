"""Loads a scenario once in SUMO, to validate it and read its network and time limits."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.sensors.faults import NO_FAULTS, FaultConfig
from tsc.signals.timing import to_milliseconds
from tsc.sumo.inputs.demand import Demand, parse_time_s, read_demand
from tsc.sumo.inputs.input_files import compute_files_digest
from tsc.sumo.inputs.staging import StagedScenario, stage_scenario
from tsc.sumo.loading.detection_zones import add_detection_zones
from tsc.sumo.loading.signal_programs import describe_other_programs, read_signals
from tsc.sumo.runtime.installation import import_backend
from tsc.sumo.runtime.session import LaunchConfig, open_simulation

_DRAIN_TIMEOUT_S = 3600  # after the last departure, if the scenario has no end time


@dataclass(frozen=True)
class Scenario:
    """A validated scenario, with everything that a worker needs to run its episodes."""

    launch_config: LaunchConfig
    network: Network
    uncontrolled_signals: dict[str, str]  # by signal ID, the reason why it cannot be controlled
    begin_ms: int
    end_ms: int  # of a recorded episode
    max_end_ms: int  # of an evaluated episode; exceeds end_ms only if the scenario has no end time
    step_ms: int
    additional_files: tuple[Path, ...]
    has_program_switches: bool  # whether a WAUT switches any signal's program
    files_digest: str  # of the contents of the input files, independent of their directory
    sumo_version: str
    has_fixed_departures: bool  # see `Demand.has_fixed_departures`
    triggered_flow_ids: frozenset[str]
    other_programs: dict[str, str]  # by signal ID, the clause from `describe_other_programs`
    faults: FaultConfig = NO_FAULTS

    @property
    def identity(self) -> tuple:
        """A cache key: scenarios with equal identities give equal episodes."""
        options = self.launch_config.scale, self.launch_config.overrides, self.faults
        return self.files_digest, *options, self.max_end_ms, self.sumo_version


def load_scenario(
    launch_config: LaunchConfig, demand_scale: float, duration_s: float, scratch_directory: Path
) -> Scenario:
    """Returns the scenario, or raises InputError if it cannot be simulated and controlled.

    Args:
        launch_config: The `.sumocfg`, the back end and any option overrides.
        demand_scale: Multiplies the scenario's `scale` option.
        duration_s: The duration of an episode, or 0 to use the scenario's end time.
        scratch_directory: Receives the staged input files, so it must outlive the episodes.
    """
    import_backend(launch_config.backend)  # raises SumoMissingError before any other error
    sumocfg, has_gui = launch_config.sumocfg, "gui" in Path(launch_config.binary).name
    staged = stage_scenario(sumocfg, has_gui, scratch_directory)
    launch_config = replace(launch_config, options=tuple(staged.options.items()))
    with open_simulation(launch_config, 0, scratch_directory, {}) as sumo:
        simulation = sumo.simulation
        if simulation.getOption("mesosim") == "true":
            raise InputError(f"{sumocfg} is mesoscopic, so it has no lane data; remove mesosim")
        network, uncontrolled_signals = read_signals(sumo, staged.program_elements)
        if not network.signals:
            raise InputError(f"{sumocfg} has {_describe_missing_signals(uncontrolled_signals)}")
        begin_s = simulation.getTime()
        demand_files = staged.source_files["route-files"] + staged.source_files["additional-files"]
        demand = read_demand(demand_files, begin_s)
        max_end_s = end_s = begin_s + duration_s if duration_s else simulation.getEndTime()
        if end_s < 0:
            end_s = _infer_end_s(demand, begin_s)
            max_end_s = end_s + _DRAIN_TIMEOUT_S
        if end_s <= begin_s:
            raise InputError(f"{sumocfg} has no traffic after its begin time, {begin_s:g} s")
        is_randomized = parse_time_s(simulation.getOption("random-depart-offset")) > 0
        return Scenario(
            launch_config=replace(launch_config, scale=demand_scale * simulation.getScale()),
            network=add_detection_zones(sumo, network),
            uncontrolled_signals=uncontrolled_signals,
            begin_ms=to_milliseconds(begin_s),
            end_ms=to_milliseconds(end_s),
            max_end_ms=to_milliseconds(max_end_s),
            step_ms=to_milliseconds(simulation.getDeltaT()),
            additional_files=tuple(staged.additional_files),
            has_program_switches=staged.has_program_switches,
            files_digest=_compute_scenario_digest(sumocfg, staged),
            sumo_version=sumo.getVersion()[1],
            has_fixed_departures=not is_randomized and demand.has_fixed_departures(begin_s, end_s),
            triggered_flow_ids=demand.triggered_flow_ids,
            other_programs={
                signal.name: describe_other_programs(sumo, signal.name)
                for signal in network.signals
            },
        )


def _infer_end_s(demand: Demand, begin_s: float) -> float:
    """Rounds the demand's duration up to at least one minute. Returns `begin_s` without demand."""
    if demand.last_departure_s < begin_s:
        return begin_s
    return begin_s + 60 * max(math.ceil((demand.last_departure_s - begin_s) / 60), 1)


def _compute_scenario_digest(sumocfg: Path, staged: StagedScenario) -> str:
    digest = compute_files_digest([sumocfg, *chain(*staged.source_files.values())])
    if staged.referenced_files:  # a separate suffix, which the digests in stored runs may lack
        digest += f"+{compute_files_digest(staged.referenced_files)}"
    return digest


def _describe_missing_signals(uncontrolled_signals: dict[str, str]) -> str:
    if not uncontrolled_signals:
        return "no traffic signal; add some with netconvert's --tls.guess or --tls.set"
    [(reason, _)] = Counter(uncontrolled_signals.values()).most_common(1)
    signal_id = next(key for key, value in uncontrolled_signals.items() if value == reason)
    return f"no signal that can be controlled; for example {signal_id!r}: {reason}"
