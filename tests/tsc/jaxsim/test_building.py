"""The host side of the JAX simulator, which needs no compilation of `step`."""

import numpy as np
import pytest

import tsc
from tests.helpers import TIMING
from tests.tsc.sumo.single_junction import EAST, write_scenario
from tsc import jaxsim
from tsc.jaxsim.building.routes import PathGraph
from tsc.jaxsim.traffic.krauss import compute_braking_distance_m, compute_safe_speed_mps
from tsc.network.description import Passage, RoadLane, ScenarioDescription, VehicleTrip, VehicleType
from tsc.sumo.export.scenario import describe_scenario
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.session import LaunchConfig

ROUTES = (
    '<vType id="idm" carFollowModel="IDM" lcKeepRight="0"/>'
    f'<flow id="fixed" type="idm" end="100" period="10" {EAST}/>'
    f'<flow id="random" end="100" period="exp(0.2)" {EAST}/>'
)


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenario")
    loaded = load_scenario(LaunchConfig(write_scenario(directory, ROUTES)), 1.0, 0.0, directory)
    return jaxsim.combine_scenario(loaded, describe_scenario(loaded, directory), TIMING)


def test_only_random_flows_are_sampled_repeatedly(scenario):
    trips = scenario.description.vehicles
    assert [trip.departure_s for trip in trips if trip.probability == 1] == list(range(0, 100, 10))
    assert sum(trip.probability for trip in trips) == pytest.approx(10 + 20, abs=5)


def test_unmodeled_features_are_listed(scenario):
    features = [feature.split(" (")[0] for feature in jaxsim.list_unmodeled_features(scenario)]
    assert features == [
        "car-following models other than Krauss",
        "lane-changing parameters",
        "routing around congestion",
    ]


def test_slots_grow_until_no_episode_overflows(scenario):
    def run_batch(arrays):
        slot_count = arrays.settings.slot_count
        return slot_count, np.array([3, min(slot_count + 1, 100)])

    arrays = jaxsim.build_scenario_arrays(scenario, slot_count=16)
    result, grown = jaxsim.run_with_enough_slots(run_batch, arrays)
    assert result == grown.settings.slot_count == 128  # after 16 and 48


def test_scenarios_are_grouped_by_slot_count(scenario):
    arrays = jaxsim.build_scenario_arrays(scenario)
    scenarios = [jaxsim.resize_slots(arrays, count) for count in (160, 32, 64, 96)]
    assert jaxsim.group_by_size(scenarios) == [[1, 2], [3, 0]]


def test_invalid_variation_is_rejected(scenario):
    with pytest.raises(tsc.InputError, match="min_demand_scale <= max_demand_scale"):
        jaxsim.build_scenario_arrays(scenario, variation=jaxsim.Variation(min_demand_scale=2.0))


def test_lane_that_continues_is_best_even_if_the_next_edge_is_short():
    lengths_m = {"a_0": 50.0, "a_1": 50.0, ":j": 5.0, "b_0": 0.2}
    description = ScenarioDescription(
        lanes=tuple(RoadLane(*item, 14.0, frozenset({"passenger"})) for item in lengths_m.items()),
        edges={"a": ("a_0", "a_1"), "b": ("b_0",)},
        passages=(Passage("a_1", "b_0", (":j",), "M"),),
        programs=(),
        vehicle_types=(VehicleType("passenger", *[1.0] * 10),),
        vehicles=(),
    )
    graph = PathGraph(description, begin_s=0.0)
    right, left = (graph.paths[i] for i in graph.add_route(VehicleTrip(0, 0, ("a", "b"))).values())
    assert (right.best_offset, right.end_m, left.best_offset) == (1, 50.0, 0)


def test_safe_speed_halts_within_the_distance():
    # From 10 m/s at 4.5 m/s^2, the following steps cover 5.5 m and 1 m.
    assert compute_braking_distance_m(10.0, 4.5, 1.0) == 6.5
    assert compute_safe_speed_mps(1.5 * 10 + 6.5, 4.5, 1.5, 1.0) == pytest.approx(10, abs=1e-3)
