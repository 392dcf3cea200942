import numpy as np
import pytest

from tests.helpers import build_signal, build_toy_network, list_color_changes
from tests.tsc.signals.single_signal import (
    create_driver,
    list_events,
    run_transition,
    wrap_signals,
)
from tsc.signals.intergreens import compute_intergreens_s
from tsc.signals.state_machine import can_switch
from tsc.signals.timing import PROTOCOLS, Timing

NO_MIN_GREEN = Timing(decision_s=1, min_green_s=0)
TOY_NETWORK = build_toy_network()
TWO_PHASES = wrap_signals(TOY_NETWORK.signals[0])
# Links: through traffic, a left turn, cross traffic, and a crossing parallel to the first.
STREET = build_signal(
    "S",
    [
        *(("GgrG", 20), ("Ggrr", 6), ("ygrr", 3), ("rGrr", 8), ("ryrr", 3), ("rrrr", 2)),
        *(("rrGr", 20), ("rryr", 4), ("rrrr", 1)),
    ],
    [(0, 0, 1), (1, 2, 3), (2, 4, 5), (3, 6, 6)],
)


def switch_phase(signal, old_phase, new_phase, timing=NO_MIN_GREEN):
    states = signal.phases[old_phase], signal.phases[new_phase]
    return run_transition(wrap_signals(signal), *states, timing)


def run_random_requests(signal, timing, step_count, rng):
    """Returns the state at each second, under a random request per second."""
    driver, states = create_driver(wrap_signals(signal), [""], timing), []
    for now_ms in range(0, 1000 * step_count, 1000):
        driver.request_phases([rng.integers(len(signal.phases))], now_ms)
        events = list_events(driver, now_ms + 1)
        states.append(events[-1][2] if events else states[-1])
    return states


def test_transition_shows_yellow_then_green_and_holds_min_green():
    driver = create_driver(TOY_NETWORK, ["GGr", "Grr"], Timing(1, min_green_s=4))
    driver.request_phases([0, 0], now_ms=0)
    assert list_events(driver, 5000) == [(0, 0, "GGr"), (0, 1, "Grr")]
    driver.request_phases([1, 0], now_ms=10_000)
    assert list_events(driver, 13_000) == [(10_000, 0, "yyr")]
    assert list_events(driver, 15_000) == [(13_000, 0, "rrG")]
    driver.request_phases([0, 2], now_ms=16_000)
    assert driver.phases.tolist() == [1, 2]
    driver.request_phases([0, 2], now_ms=17_000)
    assert driver.phases.tolist() == [0, 2]


def test_transitions_in_program_order_match_program():
    assert switch_phase(STREET, 0, 1) == [(0, "Ggrr"), (6, "ygrr"), (9, "rGrr")]
    assert switch_phase(STREET, 1, 2) == [(0, "ryrr"), (3, "rrrr"), (5, "rrGr")]
    assert switch_phase(STREET, 2, 0) == [(0, "rryr"), (4, "rrrr"), (5, "GgrG")]


def test_skipped_phase_keeps_pedestrian_clearance_and_adds_all_red():
    assert switch_phase(STREET, 0, 2) == [(0, "Ggrr"), (4, "yyrr"), (7, "rrrr"), (9, "rrGr")]
    intergreens_s = compute_intergreens_s(STREET, NO_MIN_GREEN)
    assert intergreens_s[:3, :3].tolist() == [[0, 9, 9], [5, 0, 5], [5, 6, 0]]


def test_protected_turn_gets_yellow_before_permissive_green():
    assert switch_phase(STREET, 1, 0) == [(0, "ryrr"), (3, "rrrr"), (5, "GgrG")]


def test_pedestrian_clearance_counts_from_end_of_walk_across_transitions():
    assert STREET.phases[3] == "Ggrr"
    assert switch_phase(STREET, 3, 2)[-1] == (5, "rrGr")
    driver = create_driver(wrap_signals(STREET), [""], NO_MIN_GREEN)
    for phase, now_ms in ((0, 0), (3, 10_000), (2, 12_000)):
        driver.request_phases([phase], now_ms)
    assert list_events(driver, 99_000)[-1] == (19_000, 0, "rrGr")


def test_crossing_that_is_red_at_takeover_gets_full_clearance():
    intervals = [("GGrrG", 20), ("GGrrr", 17), ("yyrrr", 3), ("rrGrr", 20), ("rryrr", 3)]
    intervals += [("GrrGr", 20), ("Grryr", 3)]
    signal = build_signal("S", intervals, [(0, 0, 1), (1, 2, 3), (2, 4, 5), (3, 6, 7), (4, 8, 8)])
    changes = run_transition(wrap_signals(signal), "rrrrr", "rrGrr", NO_MIN_GREEN, is_takeover=True)
    assert changes[-1] == (20, "rrGrr")


@pytest.mark.parametrize(
    ("intervals", "program_clearance_s"),
    [
        ([("GrGr", 30), ("Grrr", 1), ("yrrr", 3), ("rrrr", 1), ("rGrr", 7), ("rGrG", 30)], 12),
        ([("GGGr", 20), ("GGrr", 2), ("Gyrr", 3), ("Grrr", 10), ("yrrr", 3), ("rrrG", 30)], 18),
        ([("GgGr", 20), ("GGrr", 12), ("yyrr", 3), ("rrrr", 2), ("rrrG", 30)], 17),
    ],
    ids=["staggered starts", "early cut-off", "protected turn"],
)
@pytest.mark.parametrize("walk_m", [12, 30])
def test_crossing_keeps_program_clearance_up_to_walking_time(
    intervals, program_clearance_s, walk_m
):
    links = [(0, 0, 1), (1, 2, 3), (2, 4, 4, "s", walk_m), (3, 5, 6)]
    signal = build_signal("S", [*intervals, (intervals[-1][0].replace("G", "y"), 3)], links)
    green_s, _ = switch_phase(signal, 0, len(signal.program_phases) - 1)[-1]
    assert green_s == min(program_clearance_s, walk_m / 1.2)


@pytest.mark.parametrize("color", "sO")
def test_unsignalized_link_keeps_program_yellow(color):
    intervals = [(f"G{color}r", 30), ("yyr", 3), ("rrr", 2), ("rrG", 30), ("rry", 3), ("rrr", 2)]
    assert switch_phase(build_signal("S", intervals), 0, 1) == [(0, "yyr"), (3, "rrr"), (5, "rrG")]


def test_green_at_takeover_gets_min_green():
    changes = run_transition(TWO_PHASES, "GGr", "rrG", Timing(5, 5), is_takeover=True)
    assert changes == [(0, "GGr"), (5, "yyr"), (8, "rrG")]


def test_program_without_clearances_gets_default_yellow_and_pedestrian_clearance():
    signal = build_signal("S", [("Gr", 20), ("rG", 20)], [(0, 0, 1), (1, 2, 2)])
    assert switch_phase(signal, 0, 1) == [(0, "yr"), (3, "rG")]
    assert switch_phase(signal, 1, 0) == [(0, "rr"), (5, "Gr")]


def test_resco_protocol_uses_one_yellow_for_every_transition():
    assert switch_phase(STREET, 0, 2, PROTOCOLS["resco"]) == [(0, "yyry"), (3, "rrGr")]
    assert switch_phase(STREET, 1, 0, PROTOCOLS["resco"]) == [(0, "rGrr"), (3, "GgrG")]


@pytest.mark.parametrize("initial_state", ["GGr", "yyr"])
def test_yellow_is_complete_and_rounded_up_to_steps(initial_state):
    driver = create_driver(TWO_PHASES, [initial_state], NO_MIN_GREEN, step_ms=2000)
    driver.request_phases([1], now_ms=0)
    assert list_events(driver, 9000) == [(0, 0, "yyr"), (4000, 0, "rrG")]


@pytest.mark.parametrize("phase", [-1, 2])
def test_out_of_range_phase_is_rejected(phase):
    driver = create_driver(TOY_NETWORK, ["GGr", "Grr"], NO_MIN_GREEN)
    with pytest.raises(ValueError, match="'P' has no phase"):
        driver.request_phases([phase, 0], now_ms=0)


def test_green_lasts_one_step_when_min_green_is_zero():
    driver = create_driver(TWO_PHASES, ["GGr"], NO_MIN_GREEN)
    driver.request_phases([1], now_ms=0)
    driver.request_phases([0], now_ms=3000)
    assert list_events(driver, 9000) == [(0, 0, "yyr"), (3000, 0, "rrG")]


def test_red_extension_shows_all_red_and_delays_min_green():
    driver = create_driver(TWO_PHASES, [""], Timing(1, 4, extension_s=2))
    driver.request_phases([0], now_ms=0)
    driver.request_phases([1], now_ms=60_000)
    events = list_events(driver, 69_000, is_occupied=lambda _: True)
    assert [(time_ms, state) for time_ms, _, state in events[1:]] == [
        *((60_000, "yyr"), (63_000, "rrr"), (64_000, "rrr"), (65_000, "rrG"))
    ]
    assert [can_switch(driver.state, step)[0] for step in (68, 69)] == [False, True]


def test_red_extension_does_not_prolong_walk_into_its_clearance():
    intervals = [("GrrG", 20), ("yrrG", 3), ("rGrG", 20), ("rGrr", 17), ("ryrr", 3), ("rrGr", 20)]
    links = [(0, 0, 1), (1, 2, 3), (2, 4, 5), (3, 6, 6, "s", 24)]
    network = wrap_signals(build_signal("S", [*intervals, ("rryr", 3)], links))
    timing = Timing(1, 0, extension_s=2)
    changes = run_transition(network, "GrrG", "rGrr", timing, is_occupied=lambda _: True)
    assert changes == [(0, "yrrG"), (3, "rrrr"), (5, "rGrr")]


def test_random_requests_never_shorten_green_or_yellow():
    states = run_random_requests(STREET, Timing(1, min_green_s=5), 2000, np.random.default_rng(0))
    changes = set(list_color_changes([state[:3] for state in states]))
    assert {new for old, _, new in changes if old == "g"} == {"y"}
    assert min(steps for old, steps, _ in changes if old == "g") == 5
    assert {steps for old, steps, _ in changes if old == "y"} == {3, 4}


@pytest.mark.parametrize("seed", range(20))
def test_random_program_and_requests_keep_conflicts_yellows_and_all_red(seed):
    rng = np.random.default_rng(seed)
    phase_count, yellow_s, red_s, min_green_s = rng.integers([2, 2, 1, 1], [6, 6, 4, 8]).tolist()
    greens = rng.random((phase_count, 8)) < 0.3
    greens[:, :phase_count] = np.eye(phase_count)  # so that no phase dominates another
    intervals = []
    for green in greens:
        state = "".join(np.where(green, "G", "r"))
        intervals += [(state, 20), (state.replace("G", "y"), yellow_s), ("r" * 8, red_s)]
    states = run_random_requests(build_signal("S", intervals), Timing(1, min_green_s), 300, rng)
    changes = set(list_color_changes(states))
    assert {new for old, _, new in changes if old == "g"} == {"y"}
    assert min(steps for old, steps, _ in changes if old == "g") >= min_green_s
    assert {steps for old, steps, _ in changes if old == "y"} == {yellow_s}
    colors, conflicts = np.array([*map(list, states)]), ~(greens.T @ greens)
    for lag_s in range(red_s + 1):
        was_open, is_green = colors[: len(colors) - lag_s] != "r", colors[lag_s:] == "G"
        assert not (conflicts & (was_open.T @ is_green)).any()
