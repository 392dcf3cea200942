from dataclasses import replace

from tests.helpers import build_signal
from tsc.network.programs import build_yellow_state, extract_phases


def test_only_links_that_lose_green_turn_yellow():
    assert build_yellow_state("GgGgrrG", "rrgGGrs") == "yyGgrry"


def test_phases_include_protected_turn_but_not_transition_intervals():
    states = ["GgrG", "Ggrr", "ygrr", "rGrr", "ryrr", "rrur", "rrGr", "rrGr", "rryr", "rrrr"]
    signal = build_signal("S", [(state, 5) for state in states])
    assert signal.phases == ("GgrG", "rGrr", "rrGr")
    assert signal.phase_by_interval == (0, 1, 1, 1, 2, 2, 2, 2, 0, 0)


def test_link_that_is_green_only_during_yellow_gets_phase():
    signal = build_signal("S", [("Grr", 9), ("yGr", 3), ("ryG", 3), ("rrG", 9)])
    assert signal.phases == ("Grr", "rrG", "rGr")


def test_unreachable_intervals_are_not_phases():
    program = build_signal("S", [("Gr", 9), ("rG", 9), ("GG", 9)]).program
    first, second, third = program.stages
    looped = replace(program, stages=(first, replace(second, next=(0,)), third))
    assert extract_phases(looped, [0, 1]) == ("Gr", "rG")


def test_link_index_without_connection_creates_no_phase():
    assert extract_phases(build_signal("S", [("Gr", 9), ("rG", 9)]).program, [0]) == ("Gr",)
