"""Builds one-signal networks, and drives their state machine without a simulator."""

from itertools import groupby

import numpy as np

from tsc.network.programs import Program, SignalInterval
from tsc.network.road_network import Lane, Link, Network, Signal
from tsc.signals.arrays import build_signal_arrays
from tsc.signals.driver import SignalDriver
from tsc.signals.timing import PROTOCOLS

SAFE = PROTOCOLS["safe"]


def build_network(intervals, crossings=()):
    """An interval is (state, duration_s), optionally followed by min_s and max_s."""
    intervals = tuple(
        SignalInterval(state, duration_s, *(limits_s or (duration_s, duration_s)))
        for state, duration_s, *limits_s in intervals
    )
    link_count = len(intervals[0].state)
    links = tuple(Link(i, i, i if i in crossings else link_count) for i in range(link_count))
    return wrap_signals(Signal(Program("S", intervals, 0.0, False), links))


def wrap_signals(*signals):
    """Returns a network of `signals`, with a 100 m lane for each lane index."""
    lane_count = 1 + max(max(link.from_lane, link.to_lane) for s in signals for link in s.links)
    lanes = tuple(Lane(f"lane{i}", 100.0, 10.0) for i in range(lane_count))
    return Network(lanes, signals, inner_lanes=((),) * len(signals))


def create_driver(network, states, timing, step_ms=1000, now_ms=0):
    arrays = build_signal_arrays(network, timing, step_ms)
    return SignalDriver(network, timing, arrays, states, now_ms)


def list_events(driver, until_ms, is_occupied=lambda time_to_green_s: False):
    """Returns (time_ms, signal index, state) for each event before `until_ms`."""
    times_ms = []

    def find_occupied_junctions(has_event, phases, time_to_green_s):
        return np.array(list(map(is_occupied, time_to_green_s)), bool)

    events = driver.advance(until_ms, find_occupied_junctions, times_ms.append)
    return [(times_ms[-1], *event) for event in events]


def run_transition(network, old_state, new_state, timing=SAFE, is_takeover=False, **options):
    """Returns (time_s, state) at each change of state after `new_state` is requested at 0 s."""
    [signal] = network.signals
    if is_takeover:
        driver = create_driver(network, [old_state], timing)
    else:
        driver = create_driver(network, [""], timing, now_ms=-500_000)
        driver.request_phases([signal.phases.index(old_state)], -500_000)
        list_events(driver, 0)
    driver.request_phases([signal.phases.index(new_state)], 0)
    events = [(t / 1000, state) for t, _, state in list_events(driver, 999_000, **options)]
    return [next(run) for _, run in groupby(events, lambda event: event[1])]
