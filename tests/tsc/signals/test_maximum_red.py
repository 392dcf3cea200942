import numpy as np
import pytest

from tests.helpers import build_signal, build_toy_network
from tests.tsc.signals.single_signal import create_driver, list_events, wrap_signals
from tsc.signals.intergreens import compute_max_red_s
from tsc.signals.timing import Timing

NETWORK = build_toy_network()
TIMING = Timing(decision_s=5, min_green_s=5, max_red_s=60)


def find_first_constraint(has_call, timing=TIMING, network=NETWORK):
    """Holds phase 0, and returns (time_s, signal, feasible phases, fallback) at the first mask."""
    driver = create_driver(network, [""] * len(network.signals), timing)
    driver.request_phases([0] * len(network.signals), 0)
    for now_s in range(5, 300, 5):
        driver.update_calls(lambda: np.array(has_call, bool), 1000 * now_s)
        mask = driver.compute_action_mask(1000 * now_s)
        for i in np.flatnonzero((mask != network.phase_mask).any(axis=1)):
            fallback_phase = driver.state.max_red.fallback_phase[i]
            return now_s, i, np.flatnonzero(mask[i]).tolist(), fallback_phase


@pytest.mark.parametrize(
    ("has_call", "expected"),
    [
        ([1, 0, 1, 0, 0], None),  # both lanes have green
        ([0, 1, 0, 0, 0], (55, 0, [1], 1)),  # the yellow ends at 58 s
        ([0, 0, 0, 1, 0], (50, 1, [0, 1], 1)),  # serving phase 2 first would take 13 s
        ([0, 0, 0, 1, 1], (45, 1, [1, 2], 2)),  # one lane is served after the other
    ],
)
def test_phase_is_feasible_while_every_deadline_can_be_met(has_call, expected):
    assert find_first_constraint(has_call) == expected


def test_look_ahead_includes_red_extension():
    assert find_first_constraint([0, 1, 0, 0, 0], Timing(5, 5, 60, extension_s=5))[0] == 50


def test_fallback_phase_compares_bit_sets_longer_than_one_word():
    # Phases 1 and 2 serve the same 40 connections of highest priority, and differ below them.
    states = ["Grr" + 40 * "r", "rGr" + 40 * "G", "rrG" + 40 * "G"]
    intervals = [item for s in states for item in ((s, 20), (s.replace("G", "y"), 3))]
    network = wrap_signals(build_signal("S", intervals))
    assert find_first_constraint([0, 0, 1] + 40 * [1], network=network)[-1] == 2
    assert find_first_constraint([0, 1, 0] + 40 * [1], network=network)[-1] == 1


def test_max_red_is_at_least_one_cycle():
    assert compute_max_red_s(NETWORK.signals[1], TIMING, 1000) == 60
    assert compute_max_red_s(NETWORK.signals[1], Timing(5, 5, max_red_s=20), 1000) == 4 * 10


LONG_CROSSING = build_signal(
    "S",
    [("GrrG", 20), ("yrrG", 3), ("rGrG", 20), ("rGrr", 17), ("ryrr", 3), ("rrGr", 20), ("rryr", 3)],
    [(0, 0, 4), (1, 1, 4), (2, 2, 4), (3, 3, 3, "s", 24)],
)
FOUR_PHASES = build_signal(
    "S",
    [
        (("r" * i + color).ljust(4, "r"), duration_s)
        for i in range(4)
        for color, duration_s in (("G", 20), ("y", 4), ("r", 1))
    ],
    [(i, i, 4) for i in range(4)],
)


@pytest.mark.parametrize(
    ("signal", "step_ms", "decision_ms"),
    [(LONG_CROSSING, 1000, 5000), (FOUR_PHASES, 1000, 5000), (FOUR_PHASES, 300, 5100)],
    ids=["long crossing", "four phases", "fractional steps"],
)
def test_max_red_holds_under_full_red_extensions(signal, step_ms, decision_ms):
    rng, timing = np.random.default_rng(0), Timing(decision_ms / 1000, 5, 150, extension_s=5)
    driver = create_driver(wrap_signals(signal), [""], timing, step_ms)
    starving_phases = [phase for phase, state in enumerate(signal.phases) if state[2] == "r"]
    wait_start_ms, waits_s = np.full(4, np.inf), []
    for now_ms in range(0, 3000 * decision_ms, decision_ms):
        is_random = rng.random() < 0.1 or not now_ms
        phase = rng.choice(starving_phases) if is_random else driver.phases[0]
        [is_feasible] = driver.state.max_red.feasible_phase_mask
        if not is_feasible.all() and not (is_feasible[phase] and phase in starving_phases):
            fallback_phases = driver.state.max_red.fallback_phase
            phase = rng.choice([p for p in starving_phases if is_feasible[p]] or fallback_phases)
        driver.request_phases([phase], now_ms)
        target_state = signal.phases[driver.phases[0]]
        for time_ms, _, state in list_events(driver, now_ms + decision_ms, lambda _: True):
            if state == target_state:
                is_served = np.isfinite(wait_start_ms) & [color == "G" for color in state]
                waits_s += list((time_ms - wait_start_ms[is_served]) / 1000)
                wait_start_ms[is_served] = np.inf
        has_arrival = [color == "r" for color in target_state] & (rng.random(4) < 0.5)
        wait_start_ms = np.where(has_arrival, np.minimum(wait_start_ms, now_ms), wait_start_ms)
        driver.update_calls(np.isfinite(wait_start_ms).copy, now_ms + decision_ms)
    assert len(waits_s) > 100
    assert -5 < max(waits_s) - compute_max_red_s(signal, timing, step_ms) <= 0
