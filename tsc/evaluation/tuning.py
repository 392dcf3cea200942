"""Searches for the fixed-time plan with the lowest mean delay, as a baseline."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, permutations, zip_longest
from pathlib import Path

from roadjax_common.cache import load_or_compute_json
from tsc.cache_keys import compute_code_digest, compute_digest
from tsc.controllers.interface import Controller
from tsc.network.programs import Program, SignalInterval
from tsc.network.road_network import Network, Signal
from tsc.signals.minimum_green import compute_interval_minimums_s
from tsc.signals.placeholders import replace_placeholders
from tsc.signals.timing import Timing
from tsc.sumo.simulator import Simulator

_CYCLE_LENGTHS_S = (20, 24, 28, 32, 36, 40, 48, 56, 64, 72, 90, 120)
_OFFSET_STEPS = (1 / 2, 1 / 4, -1 / 4, 1 / 16, -1 / 16)  # as fractions of the cycle
_PASS_COUNT = 3


@dataclass(frozen=True)
class FixedTimePlan:
    """The parameters that the search optimizes, in integer seconds."""

    greens_s: tuple[tuple[int, ...], ...]  # by signal, then by green interval of its program
    offsets_s: tuple[int, ...]  # by signal


def create_tuned_controller(
    simulator: Simulator, timing: Timing, seeds: Sequence[int], cache_directory: Path
) -> Controller:
    """Returns a fixed-time controller named `tuned`, with the best plan of a local search.

    Args:
        simulator: Measures the mean delay of each candidate plan.
        timing: Determines the minimum green times.
        seeds: The episodes on which each plan is measured.
        cache_directory: Caches the resulting plan, so that the search runs once.
    """
    signals = tuple(_prepare_signal(signal, timing) for signal in simulator.network.signals)
    network = replace(simulator.network, signals=signals)
    minimums_s = [[green.min_s for green in _list_green_intervals(signal)] for signal in signals]

    def create_controller(plan: FixedTimePlan) -> Controller:
        programs = build_programs(plan, network)
        return Controller(
            "tuned", timing, None, programs, tuple(seeds), required_network=simulator.network
        )

    def run_search() -> FixedTimePlan:
        progress = iter(simulator.track_progress(count(), None, "tuning the fixed-time plan"))

        def measure_delay_s(plan: FixedTimePlan) -> float:
            next(progress)
            return simulator.measure_mean_delay_s(create_controller(plan), seeds)

        return search_plan(network, timing.min_green_s, measure_delay_s, minimums_s)

    constraints = timing.min_green_s, timing.keeps_program_minimums
    code_digest = compute_code_digest(sys.modules[__name__])
    key = compute_digest((simulator.scenario.identity, constraints, tuple(seeds), code_digest))
    path = cache_directory / "plans" / f"{key}.json"
    return create_controller(load_or_compute_json(path, run_search, FixedTimePlan))


def search_plan(
    network: Network,
    min_green_s: float,
    measure_delay_s: Callable[[FixedTimePlan], float],
    interval_minimums_s: Sequence[Sequence[float]] = (),
) -> FixedTimePlan:
    """Returns a plan from a grid search over common cycle lengths, followed by hill climbing.

    Args:
        network: Its programs give the initial green splits.
        min_green_s: The lower bound of every green time.
        measure_delay_s: The objective. It is called once for each distinct plan.
        interval_minimums_s: Further lower bounds, in the shape of `FixedTimePlan.greens_s`.
    """
    delays_s: dict[FixedTimePlan, float] = {}

    def clip_greens(plan: FixedTimePlan) -> FixedTimePlan:
        greens_s = tuple(
            tuple(math.ceil(max(1, min_green_s, *pair)) for pair in zip_longest(*rows, fillvalue=0))
            for rows in zip_longest(plan.greens_s, interval_minimums_s, fillvalue=())
        )
        return replace(plan, greens_s=greens_s)

    def evaluate_plan(plan: FixedTimePlan) -> float:
        if plan not in delays_s:
            delays_s[plan] = measure_delay_s(plan)
        return delays_s[plan]

    initial_plans = (_scale_to_cycle(network, cycle_s) for cycle_s in _CYCLE_LENGTHS_S)
    best = min(map(clip_greens, initial_plans), key=evaluate_plan)
    for _ in range(_PASS_COUNT):
        for apply_move in _generate_moves(network, max(map(len, best.greens_s))):
            while evaluate_plan(candidate := clip_greens(apply_move(best))) < evaluate_plan(best):
                best = candidate
    return best


def build_programs(plan: FixedTimePlan, network: Network) -> tuple[Program, ...]:
    """Returns static programs with the greens and offsets of `plan`, and unchanged clearances."""
    programs = []
    for signal, greens_s, offset_s in zip(
        network.signals, plan.greens_s, plan.offsets_s, strict=True
    ):
        remaining_greens_s = iter(greens_s)
        intervals = tuple(
            interval.fix_duration(float(next(remaining_greens_s)))
            if interval.state in signal.program_phases
            else interval
            for interval in signal.program.stages
        )
        programs.append(Program(signal.name, intervals, float(offset_s), actuated=False))
    return tuple(programs)


def _list_green_intervals(signal: Signal) -> list[SignalInterval]:
    intervals = signal.program.stages
    return [interval for interval in intervals if interval.state in signal.program_phases]


def _prepare_signal(signal: Signal, timing: Timing) -> Signal:
    """Returns the signal without placeholders, and with `min_s` as each interval's lower bound."""
    signal, _ = replace_placeholders(signal)
    minimums_s = compute_interval_minimums_s(signal, timing)
    intervals = tuple(
        replace(interval, duration_s=max(interval.duration_s, min_s), min_s=min_s)
        for interval, min_s in zip(signal.program.stages, minimums_s, strict=True)
    )
    return replace(signal, program=replace(signal.program, stages=intervals))


def _scale_to_cycle(network: Network, cycle_s: int) -> FixedTimePlan:
    """Returns the programs' green splits, scaled to a common cycle length, with zero offsets."""
    greens_s = []
    for signal in network.signals:
        durations_s = [green.duration_s for green in _list_green_intervals(signal)]
        scale = (cycle_s - signal.program.cycle_s + sum(durations_s)) / sum(durations_s)
        greens_s.append(tuple(round(duration_s * scale) for duration_s in durations_s))
    return FixedTimePlan(tuple(greens_s), (0,) * len(greens_s))


def _generate_moves(
    network: Network, phase_count: int
) -> Iterator[Callable[[FixedTimePlan], FixedTimePlan]]:
    """Yields moves that transfer, add or remove 1 s of green at all signals, or shift an offset."""
    for longer_phase, shorter_phase in permutations(range(phase_count), 2):
        yield partial(_adjust_greens, {longer_phase: 1, shorter_phase: -1})
    for phase in range(phase_count):
        yield partial(_adjust_greens, {phase: 1})
        yield partial(_adjust_greens, {phase: -1})
    for signal_index in range(1, len(network.signals)):
        for cycle_fraction in _OFFSET_STEPS:
            yield partial(_shift_offset, network, signal_index, cycle_fraction)


def _adjust_greens(increments_s: dict[int, int], plan: FixedTimePlan) -> FixedTimePlan:
    greens_s = tuple(
        tuple(green_s + increments_s.get(phase, 0) for phase, green_s in enumerate(signal_greens_s))
        for signal_greens_s in plan.greens_s
    )
    return replace(plan, greens_s=greens_s)


def _shift_offset(
    network: Network, signal_index: int, cycle_fraction: float, plan: FixedTimePlan
) -> FixedTimePlan:
    cycle_s = round(build_programs(plan, network)[signal_index].cycle_s)
    offsets_s = list(plan.offsets_s)
    offsets_s[signal_index] = (offsets_s[signal_index] + round(cycle_fraction * cycle_s)) % cycle_s
    return replace(plan, offsets_s=tuple(offsets_s))
