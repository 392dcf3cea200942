"""Describes the phases and timing that were derived from a scenario, in JSON types."""

import math
from dataclasses import asdict

import numpy as np

from tsc.network.road_network import Signal
from tsc.signals.clearances import compute_clearances
from tsc.signals.intergreens import compute_intergreens_s, compute_max_red_s
from tsc.signals.minimum_green import compute_min_greens_ms
from tsc.signals.program_warnings import describe_timing_warnings
from tsc.signals.timing import Timing
from tsc.sumo.loading.scenario import Scenario


def describe_scenario(scenario: Scenario, timing: Timing) -> dict:
    """Returns the time limits, signals and timing warnings that `roadjax tsc inspect` prints."""
    return {
        "begin_s": scenario.begin_ms / 1000,
        "end_s": scenario.end_ms / 1000,
        "has_end": scenario.end_ms == scenario.max_end_ms,
        "step_s": scenario.step_ms / 1000,
        "timing": asdict(timing),
        "signals": {
            signal.name: _describe_signal(signal, timing, scenario.step_ms)
            for signal in scenario.network.signals
        },
        "uncontrolled": scenario.uncontrolled_signals,
        "warnings": describe_timing_warnings(scenario.network, timing, scenario.other_programs),
    }


def _describe_signal(signal: Signal, timing: Timing, step_ms: int) -> dict:
    vehicle_links = [link for link in signal.links if not link.is_crossing]
    clearances = compute_clearances(signal, timing)
    yellows_s = {float(clearances.yellow_s[link.index]) for link in vehicle_links or signal.links}
    red_ambers_s = {float(clearances.red_amber_s[link.index]) for link in signal.links}
    min_greens_s = compute_min_greens_ms(signal, timing, step_ms)[-1] / 1000
    intergreens_s = compute_intergreens_s(signal, timing)[~np.eye(len(signal.phases), dtype=bool)]
    max_red_s = compute_max_red_s(signal, timing, step_ms)
    return {
        "program": "actuated" if signal.program.actuated else "static",
        "phases": signal.phases,
        "lanes": len({link.from_lane for link in vehicle_links}),
        "crossings": len({link.from_lane for link in signal.links if link.is_crossing}),
        "yellow_s": sorted(yellows_s),
        "red_amber_s": sorted(red_ambers_s - {0}),
        "min_green_s": min_greens_s.tolist(),
        "change_s": sorted(set(intergreens_s.tolist())),
        "max_red_s": max_red_s if math.isfinite(max_red_s) else None,
    }
