"""Golden traces of signal control on synthetic scenarios.

After an intended change of behavior, `python -m tests.golden.test_signal_control` rewrites them.
"""

import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import tsc
from tests.golden.q_values import compute_pretrained_q_values
from tests.helpers import build_config, read_signal_states

TRACES_PATH = Path(__file__).with_name("signal_control.npz")
SEEDS = (0, 1)
BASELINES = (tsc.fixed, tsc.actuated, tsc.max_pressure, tsc.max_wave)
FAULTS = {"faults__dead": 0.1, "faults__missing": 0.2, "faults__noisy": 0.2}
CASES = {
    "paper": {"scenario": "paper", "protocol": "paper"},
    "safe": {"scenario": "town:3", "protocol": "safe", "timing__max_red_s": 60.0},
    "resco": {"scenario": "town:14", "protocol": "resco"},
    "faults": {"scenario": "town:21", "protocol": "safe", **FAULTS},
}
Q_VALUE_STRIDE = 12  # decisions between recorded Q-values


def compute_marginals(name, values):
    """Reduces an array with time on axis 0 to its sums over axes 0 and 1, to save space."""
    values = np.asarray(values, np.float64)
    return {f"{name}/sum_{axis}": values.sum(axis).astype(np.float32) for axis in (0, 1)}


def trace_episode(episode):
    trace = {"actions": episode.phases, "costs": episode.costs}
    trace |= compute_marginals("readings", episode.readings)
    if states := episode.sensed:
        trace |= {"action_mask": states.allowed, "held_s": states.held_s}
        trace |= compute_marginals("zones", states.zones)
        trace |= compute_marginals("flows", states.recent)
        trace |= compute_marginals("delays_s", episode.delays_s)
        trace |= compute_marginals("passed", episode.passed)
    return trace


def trace_controller(simulator, controller, output_directory):
    """Yields (key, array) for episodes that are collected, and the same episodes evaluated."""
    seeds = SEEDS if controller.name == "pretrained" else SEEDS[:1]
    for episode in simulator.record_episodes(controller, seeds):
        trace = trace_episode(episode)
        if controller.name == "pretrained" and episode.sensed and episode.seed == SEEDS[0]:
            states = jax.tree.map(lambda values: values[::Q_VALUE_STRIDE], episode.sensed)
            trace["q"] = compute_pretrained_q_values(simulator.network, simulator.timing, states)
        yield from ((f"{episode.seed}/{name}", values) for name, values in trace.items())
    for metrics in simulator.measure_episodes(controller, seeds, output_directory):
        seed = metrics.seed
        states = read_signal_states(output_directory / str(seed) / "signals.xml")
        yield f"{seed}/signal_states", np.array([states[name] for name in sorted(states)], bytes)
        yield f"{seed}/trips", np.array(metrics.trips, np.float32)


def trace_roadside(network, factory):
    """Yields the signal states for random vehicles that queue, move and drop out of detection."""
    roadside = tsc.Roadside(network, factory(network, tsc.Timing(5.0, 5.0, 90.0, extension_s=5.0)))
    rng, lanes, outputs = np.random.default_rng(0), sorted(roadside.lanes), []
    speeds_mps = rng.choice([0.0, 1.5, 9.0], len(lanes))
    for time_s in range(300):
        is_occupied = np.random.default_rng(time_s // 12).random(len(lanes)) < 0.15
        is_reported = rng.random(len(lanes)) < 0.97
        readings = {
            lane: [(f"{i}-{time_s // 12}", speeds_mps[i] * (time_s % 12), speeds_mps[i])]
            * int(is_occupied[i])
            for i, lane in enumerate(lanes)
            if is_reported[i]
        }
        outputs.append([output.state for output in roadside.step(readings).values()])
    yield "signal_states", np.array(outputs, bytes).T


def trace_case(case, output_directory):
    """Returns the arrays of one case, by key."""
    traces = {}
    with tsc.Simulator(build_config(duration_s=300.0, **CASES[case])) as simulator:
        network = simulator.network
        for factory in (*BASELINES, tsc.pretrained):
            controller = factory(network, simulator.timing)
            traces[controller.name] = dict(
                trace_controller(simulator, controller, output_directory)
            )
        if case in ("paper", "resco"):
            [episode] = simulator.record_episodes(
                tsc.fixed(network, simulator.timing), SEEDS[:1], 0.3
            )
            traces["exploration"] = trace_episode(episode)
    if case == "safe":
        for factory in (tsc.max_pressure, tsc.pretrained):
            traces[f"roadside_{factory.__name__}"] = dict(trace_roadside(network, factory))
    return {
        f"{case}/{controller_name}/{name}": np.asarray(values)
        for controller_name, trace in traces.items()
        for name, values in trace.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_traces_match_stored_traces(case, tmp_path):
    actual = trace_case(case, tmp_path)
    with np.load(TRACES_PATH) as file:
        expected = {key: file[key] for key in file if key.startswith(f"{case}/")}
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        if values.dtype.kind != "f":
            np.testing.assert_array_equal(actual[key], values, err_msg=key)
        else:
            # Zones and flows are stored as float16, so float32 rounding can change the last bit.
            tolerance = 1e-3 if "/zones/" in key or "/flows/" in key else 2e-5
            np.testing.assert_allclose(actual[key], values, tolerance, tolerance, err_msg=key)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        arrays = {k: v for case in CASES for k, v in trace_case(case, Path(directory)).items()}
    np.savez_compressed(TRACES_PATH, **arrays)
