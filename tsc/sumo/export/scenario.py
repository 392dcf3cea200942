"""Describes a scenario by running it in SUMO, which expands its flows and routes its trips."""

from pathlib import Path

from tsc.network.description import ScenarioDescription
from tsc.network.road_network import get_edge_id
from tsc.sumo.export.features import list_demand_files, list_input_files, list_scenario_features
from tsc.sumo.export.roads import read_roads
from tsc.sumo.export.trips import TripRecorder
from tsc.sumo.inputs.demand import parse_time_s
from tsc.sumo.inputs.input_files import find_elements
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.loading.signal_programs import read_active_program
from tsc.sumo.runtime.session import open_simulation

_DEMAND_TAGS = ("vehicle", "trip", "flow", "personFlow", "vType")


def describe_scenario(scenario: Scenario, scratch_directory: Path) -> ScenarioDescription:
    """Returns the roads, programs and demand of `scenario`. Call it in a simulation worker."""
    definitions = {
        (str(element.tag), element.get("id", "")): dict(element.attrib)
        for element in find_elements(list_demand_files(scenario), _DEMAND_TAGS)
    }
    with open_simulation(scenario.launch_config, 0, scratch_directory, {}) as sumo:
        roads = read_roads(sumo, list_input_files(scenario, "net-file"))
        programs = [read_active_program(sumo, name) for name in scenario.uncontrolled_signals]
        teleport_timeout_s, departure_offset_s = (
            parse_time_s(sumo.simulation.getOption(name))
            for name in ("time-to-teleport", "random-depart-offset")
        )
    crossings = [passage.internal_lanes[0] for passage in roads.passages if not passage.from_lane]
    recorder = TripRecorder(
        definitions,
        crossings={get_edge_id(lane): lane for lane in crossings},
        end_s=scenario.max_end_ms / 1000,
    )
    for seed in range(recorder.sample_count):
        options = {"random-depart-offset": 0}
        with open_simulation(scenario.launch_config, seed, scratch_directory, options) as sumo:
            recorder.record_simulation(sumo, is_repetition=seed > 0)
    return ScenarioDescription(
        *roads,
        programs=(
            *(signal.program for signal in scenario.network.signals),
            *filter(None, programs),
        ),
        vehicle_types=tuple(recorder.type_indices),
        vehicles=tuple(recorder.vehicles),
        pedestrians=tuple(recorder.pedestrians),
        teleport_timeout_s=teleport_timeout_s,
        departure_offset_s=departure_offset_s,
        unmodeled_features=list_scenario_features(scenario),
    )
