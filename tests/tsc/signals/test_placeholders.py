import pytest

import tsc
from tests.tsc.signals.single_signal import SAFE, build_network, run_transition
from tsc.signals.program_warnings import describe_timing_warnings


def build_two_phases(clearance_s=6, yellow_s=4, all_red_s=2, red_amber_s=1):
    """Returns a signal whose first phase has a crossing, with these durations after that phase."""
    intervals = [("GrG", 30), ("Grr", clearance_s), ("yrr", yellow_s), ("rrr", all_red_s)]
    intervals += [("rur", red_amber_s), ("rGr", 30), ("ryr", 4), ("rrr", 2), ("urr", 1)]
    return build_network(intervals, crossings=[2])


@pytest.mark.parametrize(
    ("durations", "expected_s", "message"),
    [
        ({"yellow_s": 5000}, [6, 10, 12, 13], "yellow of 5000 s exceeds the limit of 15 s"),
        ({"all_red_s": 999}, [6, 10, 15, 16], "all-red of 999 s exceeds the limit of 300 s"),
        ({"red_amber_s": 60}, [6, 10, 12, 14], "red-amber of 60 s exceeds the limit of 10 s"),
        ({"clearance_s": 1e6}, [5, 9, 11, 12], "clearance of 1000000 s exceeds the limit of 120 s"),
        ({"yellow_s": 60, "all_red_s": 60}, [6, 10, 15, 16], "all-red of 60 s"),
    ],
)
def test_placeholder_duration_is_replaced_and_reported(durations, expected_s, message):
    network = build_two_phases(**durations)
    changes = run_transition(network, "GrG", "rGr")
    assert changes[1:] == list(zip(expected_s, ["yrr", "rrr", "rur", "rGr"], strict=True))
    warnings = describe_timing_warnings(network, SAFE)
    assert len(warnings) == len(durations)
    assert warnings[-1].startswith("signal 'S': ")
    assert message in warnings[-1]
    [program] = tsc.actuated(network, SAFE).programs
    assert sum(interval.duration_s for interval in program.stages[1:5]) == expected_s[-1]


def test_long_plausible_durations_are_kept():
    network = build_two_phases(clearance_s=60, yellow_s=8, all_red_s=240, red_amber_s=3)
    assert [time_s for time_s, _ in run_transition(network, "GrG", "rGr")] == [0, 60, 68, 308, 311]
    assert describe_timing_warnings(network, SAFE) == []


def test_only_green_during_long_yellow_is_not_a_placeholder():
    network = build_network([("Gyr", 40), ("yyr", 3), ("rGG", 30), ("ryy", 3)])
    assert tsc.actuated(network, SAFE).programs[0].stages[0].duration_s == 40


def test_roadside_logs_placeholder_min_duration_and_unserved_links(caplog):
    intervals = [("Grrs", 30, 5000, 5000), ("yrrs", 3), ("rGrs", 30), ("ryrs", 3)]
    network = build_network(intervals)
    tsc.Roadside(network, tsc.Controller("hold", SAFE, lambda observation: observation.phases))
    min_duration, unserved = caplog.messages
    assert min_duration.startswith("signal 'S': its minDur of 5000 s exceeds the limit of 120 s")
    assert unserved.startswith("signal 'S': the links with index 2 (from lane2) are never green")
