"""Loads a scenario through SUMO, and converts it to arrays."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from roadjax_common.cache import load_or_compute_json
from tsc.cache_keys import compute_code_digest, compute_digest
from tsc.controllers.interface import Controller
from tsc.errors import InputError
from tsc.jaxsim.building.conflicts import build_conflict_arrays
from tsc.jaxsim.building.lanes import build_cell_arrays, build_lane_arrays
from tsc.jaxsim.building.paths import build_path_arrays
from tsc.jaxsim.building.programs import build_program_arrays
from tsc.jaxsim.building.routes import PathGraph
from tsc.jaxsim.building.trips import build_trip_arrays, build_type_arrays
from tsc.jaxsim.records import NEVER_S, ScenarioArrays, StaticSettings, StopArrays, Variation
from tsc.network.description import ScenarioDescription
from tsc.network.road_network import Network
from tsc.sensors.faults import NO_FAULTS, FaultConfig
from tsc.sensors.layout import build_sensor_arrays, index_monitored_lanes
from tsc.sensors.snapshot import SensorInput
from tsc.signals.arrays import build_signal_arrays
from tsc.signals.timing import Timing, to_milliseconds
from tsc.sumo.export.scenario import describe_scenario
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.simulator import Simulator

_SLOT_MULTIPLE = 16
_NO_VARIATION = Variation()
_TYPICAL_SPEED_MPS = 6.0  # for the first estimate of how many vehicles drive at once
_TYPICAL_DELAY_S = 30.0


@dataclass(frozen=True)
class LoadedScenario:
    """A scenario as plain data. It needs neither SUMO nor the scenario's files."""

    description: ScenarioDescription
    network: Network
    timing: Timing
    begin_ms: int
    end_ms: int
    max_end_ms: int
    step_ms: int
    faults: FaultConfig = NO_FAULTS


def load_scenario(simulator: Simulator, cache_directory: Path | None = None) -> LoadedScenario:
    """Returns the scenario of `simulator`, whose routes SUMO expands in one of its workers.

    The expansion takes about as long as an episode. It is cached if `cache_directory` is set.
    """
    scenario = simulator.scenario

    def compute_description() -> ScenarioDescription:
        return next(simulator.workers.map(describe_scenario, [scenario], log_warnings=False))

    if cache_directory is None:
        description = compute_description()
    else:
        identity = replace(scenario, faults=NO_FAULTS).identity
        name = compute_digest((identity, compute_code_digest()))
        path = cache_directory / "descriptions" / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        description = load_or_compute_json(path, compute_description, ScenarioDescription)
    return combine_scenario(scenario, description, simulator.timing)


def combine_scenario(
    scenario: Scenario, description: ScenarioDescription, timing: Timing
) -> LoadedScenario:
    """Returns `load_scenario`'s result, for a caller that has run `describe_scenario` itself."""
    times_ms = scenario.begin_ms, scenario.end_ms, scenario.max_end_ms, scenario.step_ms
    return LoadedScenario(description, scenario.network, timing, *times_ms, scenario.faults)


def list_unmodeled_features(scenario: LoadedScenario) -> tuple[str, ...]:
    """Returns what `scenario` uses that the JAX simulator omits or simplifies, as noun phrases."""
    return scenario.description.unmodeled_features


def build_scenario_arrays(
    scenario: LoadedScenario,
    controller: Controller | None = None,
    variation: Variation = _NO_VARIATION,
    slot_count: int | None = None,
) -> ScenarioArrays:
    """Returns the arguments of `reset` and `step`, on the default device.

    Args:
        scenario: The result of `load_scenario`.
        controller: If set, its timing, programs and sensor inputs replace the scenario's timing,
            the scenario's programs and `SensorInput.ALL`.
        variation: How episodes differ.
        slot_count: The capacity for vehicles and pedestrians. None estimates it from the demand.
    """
    description, network, begin_s = scenario.description, scenario.network, scenario.begin_ms / 1000
    timing = controller.timing if controller else scenario.timing
    _validate_arguments(scenario, timing, variation, slot_count)
    graph = PathGraph(description, begin_s)
    trips, origins = build_trip_arrays(
        description, graph, begin_s, timing.decision_s, variation.max_demand_scale
    )
    lanes = build_lane_arrays(description, network, graph.lane_indices)
    cells, cell_ranges = build_cell_arrays(lanes, description.vehicle_types)
    conflicts = build_conflict_arrays(description, graph.lane_indices)
    replacements = {
        program.signal: program for program in (controller.programs if controller else ())
    }
    programs = [replacements.get(program.signal, program) for program in description.programs]
    call_zones, call_lanes = zip(*network.call_detector_lanes, strict=True)
    timeout_s = description.teleport_timeout_s
    arrays = ScenarioArrays(
        lanes=lanes,
        cells=cells,
        conflicts=conflicts,
        paths=build_path_arrays(graph.paths, lanes, cell_ranges, conflicts),
        stops=StopArrays(*map(np.array, zip(*graph.stops, strict=True))),
        trips=trips,
        origins=origins,
        types=build_type_arrays(description.vehicle_types),
        programs=build_program_arrays(
            programs, network.signals, description.passages, graph.lane_indices, begin_s
        ),
        sensors=build_sensor_arrays(network),
        signals=build_signal_arrays(network, timing, scenario.step_ms),
        call_zone_index=np.array(call_zones),
        call_sensor_index=np.array(list(map(index_monitored_lanes(network).get, call_lanes))),
        signal_mask=np.ones(len(network.signals), bool),
        zone_mask=np.ones(len(network.incoming_lane_links), bool),
        variation=Variation(*map(np.float64, variation)),
        begin_s=np.float64(begin_s),
        duration_s=np.float64((scenario.end_ms - scenario.begin_ms) / 1000),
        max_duration_s=np.float64((scenario.max_end_ms - scenario.begin_ms) / 1000),
        teleport_timeout_s=np.float64(timeout_s if timeout_s > 0 else NEVER_S),
        departure_offset_s=np.float64(description.departure_offset_s),
        settings=StaticSettings(
            slot_count=slot_count or _estimate_slot_count(description, variation),
            step_ms=scenario.step_ms,
            timing=timing,
            faults=scenario.faults,
            sensor_inputs=controller.sensor_inputs if controller else SensorInput.ALL,
            network=network,
        ),
    )
    return jax.device_put(arrays)


def resize_slots(arrays: ScenarioArrays, slot_count: int) -> ScenarioArrays:
    """Returns `arrays` with at least `slot_count` vehicle slots."""
    slot_count = _SLOT_MULTIPLE * math.ceil(slot_count / _SLOT_MULTIPLE)
    return replace(arrays, settings=arrays.settings._replace(slot_count=slot_count))


def _validate_arguments(
    scenario: LoadedScenario, timing: Timing, variation: Variation, slot_count: int | None
) -> None:
    decision_ms = to_milliseconds(timing.decision_s)
    if decision_ms < scenario.step_ms or decision_ms % scenario.step_ms:
        raise InputError(
            f"timing.decision_s is {timing.decision_s:g}; make it a multiple of the "
            f"scenario's step of {scenario.step_ms / 1000:g} s"
        )
    if not 0 <= variation.min_demand_scale <= variation.max_demand_scale < math.inf:
        raise InputError(f"{variation} needs 0 <= min_demand_scale <= max_demand_scale")
    if not (0 <= variation.driver_spread < 1 and 0 <= variation.departure_jitter_s < math.inf):
        raise InputError(f"{variation} needs 0 <= driver_spread < 1 and departure_jitter_s >= 0")
    if slot_count is not None and slot_count < 1:
        raise InputError(f"slot_count is {slot_count}; make it positive, or None to estimate it")


def _estimate_slot_count(description: ScenarioDescription, variation: Variation) -> int:
    """Returns the peak count of road users if each trip took a typical time for its length."""
    lengths_m = {lane.name: lane.length_m for lane in description.lanes}
    edge_lengths_m = {edge: lengths_m[lanes[0]] for edge, lanes in description.edges.items()}
    trips = [
        (trip, sum(map(edge_lengths_m.__getitem__, trip.edges)) / _TYPICAL_SPEED_MPS)
        for trip in description.vehicles
    ]
    trips += [
        (trip, sum(leg.sidewalk_s + _TYPICAL_DELAY_S for leg in trip.legs[1:]))
        for trip in description.pedestrians
    ]
    events = sorted(
        event
        for trip, duration_s in trips
        for event in (
            (trip.departure_s, trip.probability),
            (trip.departure_s + duration_s + _TYPICAL_DELAY_S, -trip.probability),
        )
    )
    peak_count = np.cumsum([change for _, change in events]).max(initial=0)
    return _SLOT_MULTIPLE * (
        math.ceil(peak_count * variation.max_demand_scale / _SLOT_MULTIPLE) + 1
    )
