"""A program's minDur, walks and red-amber, on signals that need no SUMO."""

from dataclasses import replace
from itertools import groupby, pairwise

import msgspec
import numpy as np
import pytest

import tsc
from tests.tsc.signals.single_signal import (
    SAFE,
    build_network,
    create_driver,
    list_events,
    run_transition,
)
from tsc.signals.intergreens import compute_intergreens_s, compute_max_red_s
from tsc.signals.state_machine import can_switch
from tsc.signals.timing import PROTOCOLS


def compute_hold_s(network, *states, timing=SAFE):
    """Requests each state in sequence, and returns how long the last one must stay green."""
    [signal] = network.signals
    driver = create_driver(network, [""], timing)
    for i, state in enumerate(states):
        driver.request_phases([signal.phases.index(state)], i * 1_000_000)
    return next(s for s in range(999) if can_switch(driver.state, driver.state.green_step[0] + s))


CROSS_STREET = [("yyr", 3), ("rrG", 30), ("rry", 3)]
RED_AMBER = build_network(
    [
        *(("uur", 2), ("GGr", 30, 20, 50), ("yyr", 3), ("rrr", 2)),
        *(("rru", 2), ("rrG", 30, 10, 50), ("rry", 3), ("rrr", 2)),
    ]
)


@pytest.mark.parametrize(
    ("intervals", "expected_s"),
    [
        ([("GGr", 30)], 5),
        ([("GGr", 30, 20, 50)], 20),
        ([("GGr", 30, 3, 50)], 5),
        ([("GGr", 30, 12.2, 50)], 13),
        ([("GGr", 30, 20, 20)], 20),
        ([("GGr", 10, 20, 2147483.647)], 20),
        ([("GGr", 30, -1, 50)], 5),
        ([("GGr", 30, 5000, 5000)], 5),
        ([("GGr", 9, 6, 15), ("GGr", 10), ("GGr", 8, 2, 35)], 6 + 10 + 2),
        ([("GGr", 30, 20, 50), ("Gyr", 3), ("Grr", 8, 7, 7)], 20),
        ([("Grr", 9, 8, 15), ("GGr", 30, 10, 50)], 8 + 10),
    ],
    ids=[
        *("no minDur", "minDur", "below min_green_s", "rounded up", "maxDur equals minDur"),
        *(
            "no maxDur",
            "condition",
            "placeholder",
            "several intervals",
            "trailing green",
            "leading green",
        ),
    ],
)
def test_phase_is_held_for_its_minimum(intervals, expected_s):
    assert compute_hold_s(build_network(intervals + CROSS_STREET), "rrG", "GGr") == expected_s


@pytest.mark.parametrize(
    ("timing", "expected_s"),
    [
        (replace(SAFE, min_green_s=25), 25),
        (replace(SAFE, min_green_s=2), 20),
        (PROTOCOLS["paper"], 2),
        (replace(PROTOCOLS["paper"], min_green_s=5, extension_s=5), 5),
        (PROTOCOLS["resco"], 1),
    ],
)
def test_only_safe_protocol_keeps_program_minimums(timing, expected_s):
    assert compute_hold_s(RED_AMBER, "rrG", "GGr", timing=timing) == expected_s
    states = [state for _, state in run_transition(RED_AMBER, "GGr", "rrG", timing=timing)]
    assert ("rru" in states) == (expected_s >= 20)


@pytest.mark.parametrize(
    ("walk", "walk_s", "vehicle_s"),
    [
        ([("GrG", 30)], 7, 5),
        ([("GrG", 6)], 6, 5),
        ([("GrG", 3), ("GrG", 3)], 6, 5),
        ([("GrG", 30, 20, 50)], 20, 20),
        ([("GrG", 30, 6, 50)], 6, 6),
        ([("GrG", 10), ("Grr", 20, 15, 40)], 15 + 5, 15 + 5),
    ],
)
def test_walk_and_phase_without_crossings_keep_their_minimums(walk, walk_s, vehicle_s):
    intervals = [*walk, ("Grr", 5), ("yrr", 3), ("rGr", 30), ("ryr", 3)]
    network = build_network(intervals, crossings=[2])
    assert compute_hold_s(network, "rGr", "GrG") == walk_s
    assert compute_hold_s(network, "rGr", "Grr") == vehicle_s
    assert compute_hold_s(network, "GrG", "Grr") == 5  # link 0 has had its minimum


def test_red_amber_is_the_last_part_of_the_programs_intergreen():
    assert run_transition(RED_AMBER, "GGr", "rrG") == [
        (0, "yyr"),
        (3, "rrr"),
        (5, "rru"),
        (7, "rrG"),
    ]


def test_red_extension_comes_before_red_amber():
    changes = run_transition(RED_AMBER, "GGr", "rrG", is_occupied=lambda _: True)
    assert changes == [(0, "yyr"), (3, "rrr"), (10, "rru"), (12, "rrG")]


def test_junction_occupancy_is_checked_for_end_of_red_amber():
    times_to_green_s = []
    changes = run_transition(RED_AMBER, "GGr", "rrG", is_occupied=times_to_green_s.append)
    assert changes[-1] == (7, "rrG")
    np.testing.assert_array_equal(times_to_green_s, [np.nan, np.nan, 2, np.nan])


def test_red_extension_does_not_lengthen_a_yellow_that_overlaps_red_amber():
    network = build_network([("Gr", 30), ("yr", 2), ("yu", 1), ("rG", 30), ("ry", 2), ("uy", 1)])
    assert run_transition(network, "Gr", "rG") == [(0, "yr"), (2, "yu"), (3, "rG")]
    changes = run_transition(network, "Gr", "rG", is_occupied=lambda _: True)
    assert changes == [(0, "yr"), (3, "rr"), (7, "ru"), (8, "rG")]


def test_transition_without_clearance_still_shows_red_amber():
    intervals = [("ur", 2), ("Gr", 30), ("yr", 3), ("ru", 2), ("rG", 30), ("ry", 3)]
    changes = run_transition(build_network(intervals), "rr", "rG", is_takeover=True)
    assert changes == [(0, "rr"), (5, "ru"), (7, "rG")]
    assert compute_intergreens_s(build_network(intervals).signals[0], SAFE).tolist() == [
        [0, 5],
        [5, 0],
    ]


def test_takeover_finishes_red_amber_and_holds_its_green():
    assert run_transition(RED_AMBER, "uur", "GGr", is_takeover=True) == [(0, "uur"), (2, "GGr")]
    assert run_transition(RED_AMBER, "uur", "rrG", is_takeover=True) == [
        *((0, "uur"), (2, "GGr"), (22, "yyr"), (25, "rrr"), (27, "rru"), (29, "rrG"))
    ]


def test_max_red_includes_program_minimums():
    timing = replace(SAFE, max_red_s=30)
    [signal] = build_network([("GGr", 70, 60, 90), *CROSS_STREET]).signals
    # An intergreen is 3 s of yellow and 5 s of extension. A service adds the minimum green.
    assert compute_max_red_s(signal, timing, 1000) == 5 + 70 + 8
    assert compute_max_red_s(signal, SAFE, 1000) == 120
    without_minimums = replace(timing, keeps_program_minimums=False)
    assert compute_max_red_s(signal, without_minimums, 1000) == 15 + 15 + 15


def test_maximum_red_holds_across_a_takeover_during_a_long_minimum():
    intervals = [("Grr", 60, 50, 90), ("yrr", 3), ("rGr", 30), ("ryr", 3), ("rrG", 60, 50, 90)]
    network, timing = build_network([*intervals, ("rry", 3)]), replace(SAFE, max_red_s=30)
    for state, first_phase in [("Grr", 2), ("rrG", 0)]:
        driver, green_s = create_driver(network, [state], timing), {}
        for now_ms in range(0, 300_000, 5000):
            driver.request_phases([first_phase], now_ms)
            for time_ms, _, new_state in list_events(driver, now_ms + 5000):
                green_s.setdefault(new_state, time_ms / 1000)
            driver.update_calls(lambda: np.ones(3, bool), now_ms + 5000)
        assert green_s["rGr"] <= compute_max_red_s(network.signals[0], timing, 1000) == 5 + 120 + 8


@pytest.mark.parametrize(
    ("stored", "protocol"),
    [((5, 5, 120, 0, 5), "safe"), ((5, 2, 120, 0, 0), "paper"), ((10, 0, 0, 3, 0), "resco")],
)
def test_stored_timing_without_keeps_program_minimums_equals_its_protocol(stored, protocol):
    names = "decision_s", "min_green_s", "max_red_s", "yellow_s", "extension_s"
    timing = msgspec.convert(dict(zip(names, stored, strict=True)), tsc.Timing)
    assert timing == PROTOCOLS[protocol]
    assert timing.keeps_program_minimums == (protocol == "safe")


@pytest.mark.parametrize(
    ("walk", "protocol", "expected"),
    [
        (("GrG", 30), "safe", (7, 50)),
        (("GrG", 6), "safe", (6, 50)),
        (("GrG", 30, 20, 20), "safe", (20, 50)),
        (("GrG", 30, 20, 20), "paper", (5, 50)),
    ],
)
def test_actuated_baseline_keeps_minimums(walk, protocol, expected):
    network = build_network([walk, ("Grr", 5), ("yrr", 3), ("rGr", 30), ("ryr", 3)], [2])
    [program] = tsc.actuated(network, PROTOCOLS[protocol]).programs
    assert (program.stages[0].min_s, program.stages[0].max_s) == expected
    assert program.stages[3].min_s == 5


def test_crossing_that_is_always_green_sets_no_minimum():
    network = build_network([("GrG", 30), ("yrG", 3), ("rGG", 30), ("ryG", 3)], crossings=[2])
    assert compute_hold_s(network, "GrG") == 5
    assert tsc.actuated(network, SAFE).programs[0].stages[0].min_s == 5


@pytest.mark.parametrize("seed", range(12))
def test_random_requests_keep_minimums_red_amber_and_maximum_red(seed):
    rng, step_ms = np.random.default_rng(seed), [1000, 500][seed % 2]
    phase_count, all_red_s = rng.integers([2, 0], [5, 3]).tolist()
    minimums_s, red_ambers_s = rng.integers(6, 40, phase_count), rng.integers(1, 3, phase_count)
    intervals = []
    for phase in range(phase_count):  # link 2 * phase is for vehicles, and the next is a crossing
        colors = [("ur", red_ambers_s[phase]), ("GG", 45, minimums_s[phase], 60), ("Gr", 6)]
        for pair, *durations_s in [*colors, ("yr", 3), ("rr", all_red_s)][: 4 + (all_red_s > 0)]:
            state = ("rr" * phase + pair).ljust(2 * phase_count, "r")
            intervals.append((state, *map(float, durations_s)))
    network = build_network(intervals, crossings=range(1, 2 * phase_count, 2))
    [signal] = network.signals
    states = ["rr" * phase_count]
    driver = create_driver(network, states, SAFE, step_ms)
    for now_ms in range(0, 1_500_000, step_ms):
        if now_ms % 5000 == 0:
            if now_ms:
                driver.update_calls(lambda: np.ones(2 * phase_count, bool), now_ms)
            is_random = not now_ms or rng.random() < [0.1, 0.9][seed % 4 // 2]
            driver.request_phases([rng.integers(len(signal.phases))] if is_random else None, now_ms)
        events = list_events(driver, now_ms + step_ms, lambda _: rng.random() < 0.7)
        states.append(events[-1][2] if events else states[-1])

    for link, colors in enumerate(zip(*states[1:], strict=True)):
        runs = [(color, len(list(run)) * step_ms / 1000) for color, run in groupby(colors)]
        sequence = "rG" if link % 2 else "ruGy"
        assert "".join(color for color, _ in runs) in sequence * len(runs)
        assert len(runs) > 8
        durations_s = {color: [s for c, s in runs[:-1] if c == color] for color in sequence}
        assert min(durations_s["G"]) >= minimums_s[link // 2]
        if link % 2 == 0:
            assert (set(durations_s["u"]), set(durations_s["y"])) == (
                {red_ambers_s[link // 2]},
                {3},
            )
        waits_s = [a + b * (color == "u") for (c, a), (color, b) in pairwise(runs) if c == "r"]
        assert max(waits_s) <= compute_max_red_s(signal, SAFE, step_ms)
    vehicle_colors = np.array([list(state[::2]) for state in states])
    is_open = np.isin(vehicle_colors, ["G", "y"])
    is_starting = np.isin(vehicle_colors, ["u", "G"])
    for lag in range(all_red_s * 1000 // step_ms + 1):
        overlaps = is_open[: len(vehicle_colors) - lag].T @ is_starting[lag:]
        assert not (overlaps & ~np.eye(phase_count, dtype=bool)).any()
