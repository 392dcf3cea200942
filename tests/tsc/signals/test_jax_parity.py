"""The state machine under `jit(vmap(scan))` equals its NumPy evaluation and the host driver."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tsc.signals.single_signal import SAFE, create_driver, wrap_signals
from tests.tsc.signals.test_maximum_red import FOUR_PHASES, LONG_CROSSING
from tests.tsc.signals.test_minimum_green import RED_AMBER
from tsc.signals.arrays import build_signal_arrays
from tsc.signals.state_machine import compute_action_mask, step_signals, update_calls
from tsc.signals.timing import PROTOCOLS

NETWORK = wrap_signals(LONG_CROSSING, FOUR_PHASES, *RED_AMBER.signals)
INITIAL_STATES = ["GrrG", "", "rrr"]
EPISODE_COUNT, DECISION_COUNT = 3, 120


def scan_in_python(function, carry, inputs):
    outputs = []
    for row in zip(*inputs, strict=True):
        carry, output = function(carry, row)
        outputs.append(output)
    return carry, jax.tree.map(lambda *leaves: np.stack(leaves), *outputs)


def run_episode(scan, arrays, state, steps, requests, has_call, is_occupied):
    """Returns the colors at each step, and the action mask at each decision."""

    def run_step(state, inputs):
        return step_signals(arrays, state, state.phase, *inputs)

    def run_decision(state, inputs):
        steps, phases, has_call, is_occupied = inputs
        state, first_colors = step_signals(arrays, state, phases, is_occupied[0], steps[0])
        state, other_colors = scan(run_step, state, (is_occupied[1:], steps[1:]))
        state = update_calls(arrays, state, has_call, steps[-1] + 1)
        return state, (
            first_colors,
            other_colors,
            compute_action_mask(arrays, state, steps[-1] + 1),
        )

    return scan(run_decision, state, (steps, requests, has_call, is_occupied))[1]


def run_driver(timing, steps, requests, has_call, is_occupied):
    """Returns the state strings at each step."""
    driver = create_driver(NETWORK, INITIAL_STATES, timing)
    states, history = list(INITIAL_STATES), []
    for (decision, offset), step in np.ndenumerate(steps):
        now_ms, row = 1000 * int(step), is_occupied[decision, offset]
        if offset == 0:
            if decision:
                driver.update_calls(has_call[decision - 1].copy, now_ms)
            driver.request_phases(requests[decision], now_ms)
        for i, state in driver.advance(now_ms + 1000, lambda *_, row=row: row):
            states[i] = state
        history.append(states.copy())
    return history


@pytest.mark.parametrize(
    "timing", [replace(SAFE, max_red_s=60), PROTOCOLS["resco"]], ids=["safe", "resco"]
)
def test_jit_vmap_scan_matches_numpy_and_driver(timing):
    rng, shape = np.random.default_rng(0), (EPISODE_COUNT, DECISION_COUNT)
    steps = np.arange(DECISION_COUNT * int(timing.decision_s)).reshape(DECISION_COUNT, -1)
    requests = rng.integers(NETWORK.phase_counts, size=(*shape, 3)) * (
        rng.random((*shape, 3)) < 0.2
    )
    has_call = rng.random((*shape, len(NETWORK.incoming_lane_links))) < 0.97
    is_occupied = rng.random((EPISODE_COUNT, *steps.shape, 3)) < 0.6
    arrays = build_signal_arrays(NETWORK, timing, 1000)
    state = create_driver(NETWORK, INITIAL_STATES, timing).state

    def run_jax_episode(arrays, state, *inputs):
        return run_episode(jax.lax.scan, arrays, state, jnp.asarray(steps), *inputs)

    run_batch = jax.jit(jax.vmap(run_jax_episode, (None, None, 0, 0, 0)))
    actual = jax.device_get(run_batch(arrays, state, requests, has_call, is_occupied))
    for i, inputs in enumerate(zip(requests, has_call, is_occupied, strict=True)):
        first_colors, other_colors, masks = run_episode(
            scan_in_python, arrays, state, steps, *inputs
        )
        for values, expected in zip(actual, (first_colors, other_colors, masks), strict=True):
            np.testing.assert_array_equal(values[i], expected)
        colors = np.concatenate([first_colors[:, None], other_colors], axis=1).reshape(-1, 3, 4)
        states = [[row.tobytes().decode() for row in rows] for rows in colors]
        assert states == [
            [s.ljust(4, "r") for s in row] for row in run_driver(timing, steps, *inputs)
        ]
    if timing.max_red_s:
        assert set(b"ruyG") == set(colors.flat)
        is_constrained = (masks.sum(axis=-1) > 1) & (masks != NETWORK.phase_mask).any(axis=-1)
        assert is_constrained.any()
