"""Controllers that need no training: fixed-time, actuated, max-pressure and max-wave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tsc.arrays import Array, get_namespace, segment_sum
from tsc.controllers.interface import Controller, ControllerFactory, Phases
from tsc.controllers.rules.interface import PhaseCosts
from tsc.controllers.scoring import ScoringPolicy
from tsc.network.programs import GREEN, Program
from tsc.network.road_network import Network, Signal, estimate_turn_fractions
from tsc.sensors.snapshot import SensorInput
from tsc.signals.minimum_green import compute_interval_minimums_s
from tsc.signals.placeholders import replace_placeholders
from tsc.signals.timing import Timing
from tsc.simulator import QUEUE, Observation
from tsc.zones import QUEUED

_ACTUATED_MIN_S, _ACTUATED_MAX_S = 5.0, 50.0  # netconvert's defaults for an actuated phase
# Tie-breakers, in vehicles: first the current phase, then phases whose crossings are red.
_CURRENT_PHASE_BONUS, _CLOSED_CROSSING_BONUS = 1e-4, 1e-6


class LinearCosts(NamedTuple):
    """A sparse linear map from vehicle counts to a cost for each phase.

    The counts start with one for each zone.
    """

    action_index: Int[Array, " terms"]  # signal_index * phase_count + phase
    count_index: Int[Array, " terms"]
    weight: Float[Array, " terms"]
    bias: Float[Array, "signals phases"]  # inf for padding phases
    zone_weight: Float[Array, "zones phases"]  # the terms of the zones' counts, as a dense array
    current_phase_costs: Float[Array, "phases phases"]  # by current phase (axis 0)

    def compute_phase_costs(self, counts: Float[Array, " counts"], phases: Phases) -> PhaseCosts:
        """Returns the costs of `counts`. In a tie, the current `phases` have the minimum."""
        xp = get_namespace(counts, phases, self.weight)
        terms = self.weight * xp.asarray(counts)[self.count_index]
        costs = segment_sum(terms, self.action_index, self.bias.size).reshape(self.bias.shape)
        return PhaseCosts(
            costs + self.bias + xp.asarray(self.current_phase_costs).take(phases, axis=0),
            self.zone_weight * counts[: len(self.zone_weight), None],
        )


class MaxPressureScorer(NamedTuple):
    """Scores the queue of each zone, followed by the queue of each of `Network.lanes`."""

    linear_costs: LinearCosts

    @property
    def sensor_inputs(self) -> SensorInput:
        return SensorInput.ZONES | SensorInput.READINGS

    def __call__(self, observation: Observation) -> PhaseCosts:
        sensors = observation.sensors
        queues = [sensors.zones()[:, QUEUED].sum(axis=1), sensors.readings()[QUEUE]]
        counts = get_namespace(*queues).concatenate(queues)
        return self.linear_costs.compute_phase_costs(counts, observation.phases)


class MaxWaveScorer(NamedTuple):
    """Scores each zone's vehicle count within `range_m` of its stop line."""

    linear_costs: LinearCosts
    range_m: float

    @property
    def sensor_inputs(self) -> SensorInput:
        return SensorInput.COUNTS

    def __call__(self, observation: Observation) -> PhaseCosts:
        counts = observation.sensors.vehicles_within(self.range_m)
        return self.linear_costs.compute_phase_costs(counts, observation.phases)


def fixed(network: Network, timing: Timing) -> Controller:
    """Returns the controller that runs the scenario's programs unchanged."""
    return Controller("fixed", timing)


def actuated(network: Network, timing: Timing) -> Controller:
    """Returns SUMO's gap-based actuation of the scenario's phases.

    Programs that are already actuated are not changed.
    """
    static_signals = (
        replace_placeholders(signal)[0] for signal in network.signals if not signal.program.actuated
    )
    programs = tuple(_build_actuated_program(signal, timing) for signal in static_signals)
    return Controller("actuated", timing, programs=programs)


def max_pressure(network: Network, timing: Timing) -> Controller:
    """Returns the controller that serves the phase of maximum pressure.

    The pressure of an incoming lane is its zone's queue minus the mean queue of its outgoing lanes.
    """
    terms, zone_count = [], len(network.incoming_lane_links)
    for action_index, zone_index, fraction, outgoing_lanes in _iter_served_lanes(network):
        terms.append((action_index, zone_index, fraction))
        terms += [
            (action_index, zone_count + lane_index, -fraction / len(outgoing_lanes))
            for lane_index in outgoing_lanes
        ]
    scorer = MaxPressureScorer(_build_linear_costs(network, terms))
    return Controller("max-pressure", timing, ScoringPolicy(scorer))


def max_wave(network: Network, timing: Timing, range_m: float = 50.0) -> Controller:
    """Returns the controller that serves the most vehicles within `range_m` of the stop lines."""
    terms = [served_lane[:3] for served_lane in _iter_served_lanes(network)]
    scorer = MaxWaveScorer(_build_linear_costs(network, terms), range_m)
    return Controller("max-wave", timing, ScoringPolicy(scorer))


RULE_BASED: dict[str, ControllerFactory] = {
    "fixed": fixed,
    "actuated": actuated,
    "max-pressure": max_pressure,
    "max-wave": max_wave,
}


def _build_actuated_program(signal: Signal, timing: Timing) -> Program:
    """Makes one interval of each green extendable, unless the program already sets its limits."""
    intervals, minimums_s = [], compute_interval_minimums_s(signal, timing)
    for state, group in groupby(signal.program.stages, lambda interval: interval.state):
        run = list(group)
        has_limits = any(interval.min_s < interval.max_s for interval in run)
        if state in signal.program_phases and not has_limits:
            longest = max(range(len(run)), key=lambda i: run[i].duration_s)
            duration_s = run[longest].duration_s
            min_s = max(min(duration_s, _ACTUATED_MIN_S), minimums_s[len(intervals) + longest])
            max_s = max(duration_s, min_s, _ACTUATED_MAX_S)
            run[longest] = replace(run[longest], min_s=min_s, max_s=max_s)
        intervals += run
    return replace(signal.program, stages=tuple(intervals), actuated=True)


def _iter_served_lanes(network: Network) -> Iterator[tuple[int, int, float, list[int]]]:
    """Yields (action index, zone index, green fraction, outgoing lanes) for lanes with a green.

    Without the fraction, a shared lane could hold a phase that its first vehicle cannot use.
    """
    phase_count = network.phase_mask.shape[1]
    for zone_index, (signal_index, links) in enumerate(network.incoming_lane_links):
        turn_fractions = estimate_turn_fractions([link.turn for link in links])
        fraction_by_link = dict(zip(links, turn_fractions, strict=True))
        for phase, state in enumerate(network.signals[signal_index].phases):
            if green_links := [link for link in links if state[link.index] in GREEN]:
                fraction = sum(fraction_by_link[link] for link in green_links)
                outgoing_lanes = [link.to_lane for link in green_links if not link.is_crossing]
                yield signal_index * phase_count + phase, zone_index, fraction, outgoing_lanes


def _build_linear_costs(network: Network, terms: Sequence[tuple[int, int, float]]) -> LinearCosts:
    """Builds the negative of the score that has the rows (action_index, count_index, weight)."""
    action_index, count_index, weight = map(np.array, zip(*terms, strict=True))
    zone_count, phase_count = len(network.incoming_lane_links), network.phase_mask.shape[1]
    program_phase_counts = np.array([[len(signal.program_phases)] for signal in network.signals])
    has_closed_crossings = np.arange(phase_count) >= program_phase_counts
    bias = np.where(network.phase_mask, -_CLOSED_CROSSING_BONUS * has_closed_crossings, np.inf)
    zone_weight, is_zone = np.zeros((zone_count, phase_count)), count_index < zone_count
    zone_weight[count_index[is_zone], action_index[is_zone] % phase_count] = -weight[is_zone]
    current_phase_costs = -_CURRENT_PHASE_BONUS * np.eye(phase_count)
    return LinearCosts(action_index, count_index, -weight, bias, zone_weight, current_phase_costs)
