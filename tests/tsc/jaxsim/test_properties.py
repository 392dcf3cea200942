"""Invariants of whole episodes, under random phases and with a decision at every step."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tsc
from tests.helpers import build_config, write_grid_scenario
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc import jaxsim
from tsc.jaxsim.records import NEVER_S
from tsc.jaxsim.traffic.slots import DRIVING, EMPTY, Stream, sample_uniform
from tsc.signals.colors import RED
from tsc.signals.state_machine import compute_link_colors

STEP_COUNT, SLOT_COUNT = 300, 144
TIMING = tsc.Timing(decision_s=1.0, min_green_s=8.0, extension_s=5.0)
FAULTS = {"faults__missing": 0.1, "faults__noisy": 0.1}
GRID, TOWN, OVERLOADED_GRID = range(3)  # the episodes of the batch


def record_episode(key, arrays):
    def record_step(state, _):
        observation = jaxsim.observe(state, arrays)
        signal = jnp.arange(len(observation.phases))
        sample = sample_uniform(state.step.astype(jnp.uint32), Stream.STEP, signal)
        phases = (sample * arrays.signals.phase_mask.sum(axis=1)).astype(int)
        state, observation, costs = jaxsim.step(key, state, phases, arrays)
        return state, {
            "slots": state.slots,
            "colors": compute_link_colors(arrays.signals, state.signals, state.step - 1),
            "zones": observation.sensors.zones(),
            "delays_s": costs.delays_s,
        }

    state, steps = jax.lax.scan(record_step, jaxsim.reset(key, arrays)[0], length=STEP_COUNT)
    return state, steps, jaxsim.compute_trip_statistics(state, arrays)


def load_scenario(name):
    config = build_config(scenario=name, duration_s=STEP_COUNT, **FAULTS)
    with open_in_process_simulator(config) as simulator:
        return replace(jaxsim.load_scenario(simulator), timing=TIMING)


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    grid = load_scenario(str(write_grid_scenario(tmp_path_factory.mktemp("grid"))))
    town = load_scenario("town:1")
    assert town.description.pedestrians
    return [
        jaxsim.build_scenario_arrays(grid, slot_count=96),
        jaxsim.build_scenario_arrays(town, slot_count=SLOT_COUNT),
        jaxsim.build_scenario_arrays(grid, None, jaxsim.Variation(5, 12, 12, 0.2), SLOT_COUNT),
    ]


@pytest.fixture(scope="module")
def episodes(scenarios):
    """The padded arrays, the final state, the steps and the statistics of each episode."""
    batch = jaxsim.stack_scenarios(scenarios)
    results = jax.jit(jax.vmap(record_episode, (None, 0)))(jax.random.key(0), batch)
    results = jax.device_get((batch, *results))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(scenarios))]


def test_vehicles_are_conserved(episodes):
    for arrays, state, steps, trips in episodes:
        schedule, (vehicles, drivers, departures) = state.schedule, steps["slots"]
        is_pedestrian = arrays.types.is_pedestrian[arrays.trips.type_index[schedule.trip_index]]
        due_count = np.count_nonzero((schedule.departure_s < STEP_COUNT) & ~is_pedestrian)
        assert trips.throughput + trips.unfinished + trips.never_inserted == due_count
        is_inserted = (vehicles.insertion_s < NEVER_S) & ~drivers.is_pedestrian
        assert len(set(departures.trip_index[is_inserted])) == due_count - trips.never_inserted
        for trip_indices, status in zip(departures.trip_index, vehicles.status, strict=True):
            assert len(set(trip_indices[status != EMPTY])) == np.count_nonzero(status != EMPTY)
        assert trips.throughput > 50


def test_overflow_is_detected(episodes):
    assert not jaxsim.has_overflowed(episodes[GRID][1])
    assert jaxsim.has_overflowed(episodes[OVERLOADED_GRID][1])


def test_vehicles_do_not_overlap_on_a_lane(episodes):
    for arrays, _, steps, _ in episodes:
        vehicles, drivers, _ = steps["slots"]
        is_driving = (vehicles.status == DRIVING) & ~drivers.is_pedestrian
        step, lane = is_driving.nonzero()[0], arrays.paths.lane[vehicles.path[is_driving]]
        front_m, length_m = vehicles.position_m[is_driving], drivers.length_m[is_driving]
        order = np.lexsort((front_m, lane, step))
        is_same_lane = (np.diff(step[order]) == 0) & (np.diff(lane[order]) == 0)
        gaps_m = (np.diff(front_m[order]) - length_m[order][1:])[is_same_lane]
        assert -1e-3 < gaps_m.min() < 3


def test_nobody_enters_on_red(episodes):
    for arrays, _, steps, _ in episodes:
        (vehicles, _, _), lanes, paths = steps["slots"], arrays.lanes, arrays.paths
        old_path, new_path = vehicles.path[:-1], vehicles.path[1:]
        is_driving = (vehicles.status[:-1] == DRIVING) & (vehicles.status[1:] == DRIVING)
        distance_m = vehicles.position_m[:-1] + vehicles.speed_mps[1:]
        is_passed = is_driving[..., None] & (paths.hop_start_m[old_path] < distance_m[..., None])
        lane = paths.hop_lane[old_path]
        is_signal = is_passed & lanes.is_controlled[lane] & ~lanes.is_waiting_point[lane]
        is_signal &= (new_path != old_path)[..., None]
        step, lane = is_signal.nonzero()[0] + 1, lane[is_signal]
        colors = steps["colors"][step, lanes.program_index[lane], lanes.link_index[lane]]
        assert len(colors) > 100
        assert RED not in colors


def test_padding_and_batching_change_no_result(scenarios, episodes):
    arrays = scenarios[GRID]
    state, steps, trips = jax.jit(record_episode)(jax.random.key(0), arrays)
    padded_arrays, _, padded_steps, padded_trips = episodes[GRID]

    assert not jaxsim.has_overflowed(state)
    assert padded_arrays.zone_mask.sum() == arrays.zone_mask.size < padded_arrays.zone_mask.size
    np.testing.assert_allclose(padded_trips, trips, rtol=1e-5)
    for padded, expected in zip(*map(jax.tree.leaves, (padded_steps, steps)), strict=True):
        unpadded = padded[tuple(map(slice, expected.shape))]
        np.testing.assert_allclose(unpadded, expected, rtol=1e-4, atol=1e-3)
