"""Compares single behaviors with SUMO's, on one junction. All scenarios share one compilation."""

import jax
import pytest

import tsc
from benchmarks.jaxsim_discharge import count_passed_in_jax, count_passed_in_sumo, measure_discharge
from tests.tsc.sumo.single_junction import EAST, NORTH, write_scenario
from tsc import jaxsim
from tsc.sumo import rollouts
from tsc.sumo.export.scenario import describe_scenario
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.session import LaunchConfig

TIMING = tsc.Timing(decision_s=1.0, min_green_s=2.0)
DURATION_S = 1440
STOP = '<stop lane="left0A0_0" endPos="100" duration="20"/>'
WEST = 'from="right0A0" to="A0left0"'
ROUTES = {
    "saturated": f'<flow id="e" end="{DURATION_S}" period="3" {EAST}/>',
    "permissive_turn": (
        f'<flow id="l" end="{DURATION_S}" period="16" from="left0A0" to="A0top0"/>'
        f'<flow id="w" end="{DURATION_S}" period="7" {WEST}/>'
    ),
    "bus_stop": (
        '<vType id="bus" vClass="bus"/>'
        f'<flow id="b" type="bus" end="{DURATION_S}" period="70" {EAST}>{STOP}</flow>'
        f'<flow id="e" end="{DURATION_S}" period="11" {EAST}/>'
    ),
    "actuated": (
        f'<flow id="e" end="{DURATION_S}" period="7" {EAST}/>'
        f'<flow id="n" end="{DURATION_S}" period="13" {NORTH}/>'
    ),
}


def run_in_sumo(name, directory):
    """Returns the scenario's arrays, and its trips and stop line counts in SUMO."""
    sumocfg = write_scenario(directory, ROUTES[name], f"<end value='{DURATION_S}'/>")
    scenario = load_scenario(LaunchConfig(sumocfg), 1.0, 0.0, directory)
    controller = (tsc.actuated if name == "actuated" else tsc.fixed)(scenario.network, TIMING)
    loaded = jaxsim.combine_scenario(scenario, describe_scenario(scenario, directory), TIMING)
    return (
        jaxsim.build_scenario_arrays(loaded, controller, slot_count=48),
        rollouts.simulate_episode(scenario, controller, 0, directory),
        count_passed_in_sumo(scenario, 0, directory),
    )


def run_in_jax(arrays):
    state, counts = count_passed_in_jax(jax.random.key(0), arrays, DURATION_S)
    return jaxsim.compute_trip_statistics(state, arrays), counts


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By scenario: the trips and the stop line counts in SUMO, and the same in JAX."""
    references = [run_in_sumo(name, tmp_path_factory.mktemp(name)) for name in ROUTES]
    batch = jaxsim.stack_scenarios([arrays for arrays, *_ in references])
    ours = jax.device_get(jax.jit(jax.vmap(run_in_jax))(batch))
    return {
        name: (references[i][1:], jax.tree.map(lambda leaf, i=i: leaf[i], ours))
        for i, name in enumerate(ROUTES)
    }


def test_saturation_flow_matches_sumo(results):
    (_, expected_counts), (_, counts) = results["saturated"]
    expected_flow = measure_discharge(expected_counts)[0]
    assert measure_discharge(counts)[0] == pytest.approx(expected_flow, rel=0.05)


@pytest.mark.parametrize("name", ROUTES)
def test_trip_statistics_match_sumo(results, name):
    (expected, _), (trips, _) = results[name]
    assert trips.throughput == pytest.approx(expected.throughput, rel=0.05)
    assert trips.travel_time_s == pytest.approx(expected.travel_time_s, rel=0.15)
    due_count = trips.throughput + trips.unfinished + trips.never_inserted
    assert due_count == expected.throughput + expected.unfinished + expected.never_inserted


@pytest.mark.parametrize("name", ROUTES)
def test_delay_matches_sumo(results, name):
    (expected, _), (trips, _) = results[name]
    assert trips.delay_s == pytest.approx(expected.delay_s, rel=0.15)
