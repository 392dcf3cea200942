"""The sensor functions, the rules and the baselines give the same results on NumPy and JAX."""

import jax
import jax.numpy as jnp
import numpy as np

import tsc
from tests.helpers import TIMING, build_signal
from tests.tsc.sensors.traffic import StaticTraffic
from tsc.controllers.exploration import create_fixed_time_policy
from tsc.controllers.rule_binding import BUILT_IN_RULES, bind_rules, replace_rules
from tsc.controllers.rules.interface import PhaseCosts
from tsc.controllers.scoring import restrict_action_mask
from tsc.network.road_network import InternalLane, Lane, Network, ZoneSegment
from tsc.sensors.costs import compute_costs, compute_delay_attribution, compute_zone_delays
from tsc.sensors.faults import FaultConfig, sample_detector_noise
from tsc.sensors.layout import build_sensor_arrays
from tsc.sensors.snapshot import SensorSnapshot, create_sensor_state, update_conflicts
from tsc.sensors.vehicles import VehicleArrays, compute_lane_readings
from tsc.sensors.zone_features import detect_vehicles

EPISODE_COUNT, DECISION_COUNT, VEHICLE_COUNT = 4, 40, 24
BEGIN_TIME_S = 25_200.0  # float32 has a resolution of 2 ms here


def build_network():
    """Two signals with 15 m turn bays between them. The first has a crossing."""
    lengths_m = (100, 15, 100, 15, 100, 100, 10)
    lanes = tuple(Lane(f"lane{i}", length_m, 14.0) for i, length_m in enumerate(lengths_m))
    p_intervals = [("Ggr", 10), ("yyr", 3), ("rGG", 5), ("ryr", 2), ("Grr", 5), ("yrr", 3)]
    p = build_signal("P", p_intervals, [(0, 0, 3), (1, 1, 4, "l"), (2, 6, 6)])
    q_intervals = [("Ggr", 10), ("ygr", 3), ("rGr", 4), ("ryr", 3), ("rrG", 5), ("rry", 3)]
    q = build_signal("Q", q_intervals, [(0, 2, 1), (1, 3, 5, "l"), (2, 4, 5)])
    zone_by_lane = {0: 0, 1: 1, 2: 3, 3: 4}  # zone 2 is the crossing
    segments = [ZoneSegment(zone, f"lane{i}", lengths_m[i], 1) for i, zone in zone_by_lane.items()]
    segments += [ZoneSegment(zone, f":{zone}", 0, 1) for zone in zone_by_lane.values()]
    segments += [ZoneSegment(0, "lane3", -30, 1), ZoneSegment(1, "lane4", -30, 0.5)]
    segments += [ZoneSegment(0, "road", 220, 0.25), ZoneSegment(3, "road", 220, 0.5)]
    internal_lanes = tuple(
        tuple(InternalLane(f":{zone}", zone, link, 14.0, 60.0) for link, zone in enumerate(zones))
        for zones in ((0, 1), (3, 4))
    )
    return Network(lanes, (p, q), tuple(segments), inner_lanes=internal_lanes)


NETWORK = build_network()
ARRAYS = build_sensor_arrays(NETWORK)
RULES = bind_rules(BUILT_IN_RULES)
POLICIES = {
    "max_pressure": tsc.max_pressure(NETWORK, TIMING).policy,
    "max_wave": tsc.max_wave(NETWORK, TIMING).policy,
    "max_wave_with_rules": replace_rules(tsc.max_wave(NETWORK, TIMING), RULES).policy,
    "fixed_time": create_fixed_time_policy(NETWORK, (), TIMING.decision_s),
}


def sample_inputs(seed, decision):
    """Returns the padded inputs of one decision. Thresholded values are exact in float32."""
    rng, shape = np.random.default_rng([seed, decision]), VEHICLE_COUNT
    is_static = decision >= DECISION_COUNT // 2 and seed == 0  # so that the signals stall
    traffic_rng = np.random.default_rng(0) if is_static else rng
    vehicles = VehicleArrays(
        vehicle_id=traffic_rng.permutation(VEHICLE_COUNT + 6)[:VEHICLE_COUNT],
        lane_index=traffic_rng.integers(len(ARRAYS.is_internal), size=shape),
        position_m=traffic_rng.integers(60, size=shape) / 4 * traffic_rng.choice([1, 4], shape),
        speed_mps=traffic_rng.choice([0.0, 0.0, 0.5, 4.0, 12.0], shape),
        waiting_time_s=traffic_rng.choice([0.0, 4.0, 70.0], shape),
        time_loss_s=traffic_rng.uniform(0, 5, shape),
        is_valid=traffic_rng.random(shape) < 0.8,
    )
    faults = FaultConfig(missing=0.2, noisy=0.2)
    return {
        "time_s": BEGIN_TIME_S + TIMING.decision_s * decision,
        "vehicles": vehicles,
        "noise": sample_detector_noise(faults, ARRAYS.zone_count, seed, decision),
        "phases": rng.integers(NETWORK.phase_counts),
        "green_time_s": rng.choice([2.0, 10.0, 100.0], 2),
        "q_values": np.where(NETWORK.phase_mask, rng.random(NETWORK.phase_mask.shape), np.inf),
        "has_event": rng.random(2) < 0.7,
    }


def create_carry(arrays, vehicles, vehicle_count):
    attribution = compute_delay_attribution(arrays, vehicles, detect_vehicles(arrays, vehicles))
    return create_sensor_state(arrays, BEGIN_TIME_S, vehicle_count), attribution


def step_sensors(arrays, carry, inputs):
    state, previous_attribution = carry
    vehicles, noise, phases = inputs["vehicles"], inputs["noise"], inputs["phases"]
    time_s, green_time_s, mask = inputs["time_s"], inputs["green_time_s"], NETWORK.phase_mask
    traffic = StaticTraffic(vehicles, compute_lane_readings(arrays, vehicles), noise)
    sensors = SensorSnapshot(arrays, state, traffic, time_s, phases, mask)
    observation = tsc.Observation(time_s, NETWORK, TIMING, phases, green_time_s, mask, sensors)
    zones, flows, junction = sensors.zones(), sensors.flows(phases), sensors.get_junction_vehicles()
    attribution = compute_delay_attribution(arrays, vehicles, sensors.detections)
    waiting_time_s = vehicles.waiting_time_s * vehicles.is_valid
    state, has_conflict = update_conflicts(
        arrays,
        sensors.compute_next_state(),
        vehicles,
        noise.is_missing,
        inputs["has_event"],
        phases,
        0 * green_time_s + 1,
        time_s + 2,
    )
    outputs = {
        "readings": sensors.readings(),
        "zones": zones,
        "flow_averages": flows.recent,
        "outflow": flows.passed,
        "delays_s": compute_zone_delays(arrays, vehicles, previous_attribution, attribution),
        "costs": compute_costs(arrays, vehicles.lane_index, waiting_time_s),
        "junction_vehicle_count": junction.is_valid.sum(),
        "has_conflict": has_conflict,
        "action_mask": restrict_action_mask(observation, RULES),
        "features": observation.get_features().phases,
    }
    phase_costs = PhaseCosts(inputs["q_values"])
    outputs |= {rule.spec.name: rule(observation, phase_costs).costs for rule in RULES}
    outputs |= {name: policy(observation) for name, policy in POLICIES.items()}
    return (state, attribution), outputs


def stack_trees(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def run_on_numpy(episode):
    """Uses no padding rows, as in a SUMO worker."""
    carry, outputs = None, []
    for inputs in episode:
        is_valid = inputs["vehicles"].is_valid
        vehicles = VehicleArrays(*(column[is_valid] for column in inputs["vehicles"]))
        carry = carry or create_carry(ARRAYS, vehicles, vehicle_count=0)
        carry, output = step_sensors(ARRAYS, carry, inputs | {"vehicles": vehicles})
        assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((carry, output)))
        outputs.append(output)
    return stack_trees(outputs)


def run_on_jax(inputs):
    arrays = jax.tree.map(jnp.asarray, ARRAYS)
    first_vehicles = jax.tree.map(lambda column: column[0], inputs["vehicles"])
    carry = create_carry(arrays, first_vehicles, VEHICLE_COUNT)
    return jax.lax.scan(lambda *arguments: step_sensors(arrays, *arguments), carry, inputs)[1]


def test_jit_vmap_scan_matches_numpy():
    episodes = [
        [sample_inputs(seed, decision) for decision in range(DECISION_COUNT)]
        for seed in range(EPISODE_COUNT)
    ]
    inputs = stack_trees([stack_trees(episode) for episode in episodes])
    expected = stack_trees([run_on_numpy(episode) for episode in episodes])
    actual = jax.jit(jax.vmap(run_on_jax))(inputs)

    for name in BUILT_IN_RULES:
        assert (expected[name] != inputs["q_values"]).any(), name
    for name, values in expected.items():
        assert len(np.unique(values)) > 1, name
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], values, err_msg=name)
