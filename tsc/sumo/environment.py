"""Steps a running simulation from one decision to the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.controllers.interface import Phases
from tsc.errors import InputError
from tsc.sensors.costs import DelayAttribution, compute_delay_attribution, compute_zone_delays
from tsc.sensors.layout import SensorArrays, build_sensor_arrays
from tsc.sensors.snapshot import SensorInput, SensorSnapshot, create_sensor_state, update_conflicts
from tsc.signals.arrays import SignalArrays, build_signal_arrays
from tsc.signals.driver import SignalDriver
from tsc.signals.timing import Timing, to_milliseconds
from tsc.simulator import Observation
from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.runtime.session import Sumo
from tsc.sumo.sensors import SumoDetectors, SumoTraffic


class EnvironmentArrays(NamedTuple):
    """The static arrays that all episodes with one scenario and one timing can share."""

    sensors: SensorArrays
    signals: SignalArrays | None  # if None, they are built at the first phase request


def build_environment_arrays(
    scenario: Scenario, timing: Timing, has_policy: bool
) -> EnvironmentArrays:
    """Returns the static arrays. The signal arrays are built only if `has_policy` is true."""
    decision_ms = to_milliseconds(timing.decision_s)
    if decision_ms < scenario.step_ms or decision_ms % scenario.step_ms:
        raise InputError(
            f"timing.decision_s is {timing.decision_s:g}; make it a multiple of the "
            f"scenario's step of {scenario.step_ms / 1000:g} s"
        )
    network = scenario.network
    signals = build_signal_arrays(network, timing, scenario.step_ms) if has_policy else None
    return EnvironmentArrays(build_sensor_arrays(network), signals)


class Environment:
    """Advances SUMO, sets its signals and updates the sensors once per decision.

    SUMO runs the loaded programs until the first `step` with phases, and only `SignalDriver`
    changes the signals afterwards.

    Args:
        sumo: A simulation of `scenario` at its begin time.
        scenario: The scenario.
        timing: The timing rules.
        on_second: Called after each simulated second.
        sensor_inputs: What will be read from `observation.sensors`.
        measures_delays: Whether to compute `delays_s`.
        arrays: The result of `build_environment_arrays`; built here if None.

    Attributes:
        now_ms: The simulation time.
        traffic: The traffic at `now_ms`.
        observation: The observation at the latest decision.
        delays_s: Each zone's time loss in the latest decision interval, in vehicle-seconds.
    """

    def __init__(
        self,
        sumo: Sumo,
        scenario: Scenario,
        timing: Timing,
        on_second: Callable[[], None] | None = None,
        *,
        sensor_inputs: SensorInput = SensorInput.ALL,
        measures_delays: bool = False,
        arrays: EnvironmentArrays | None = None,
    ) -> None:
        self.sumo, self.now_ms = sumo, scenario.begin_ms
        self._scenario, self._network, self._timing = scenario, scenario.network, timing
        self._arrays = arrays or build_environment_arrays(scenario, timing, has_policy=False)
        self._decision_ms = to_milliseconds(timing.decision_s)
        self._on_second = on_second
        self._second_ms = max(1000 // scenario.step_ms, 1) * scenario.step_ms

        self._driver: SignalDriver | None = None
        self._program_phases = [0] * len(self._network.signals)
        self._program_green_ms = np.full(len(self._network.signals), self.now_ms)
        self._phase_by_state = [
            {
                interval.state: phase
                for interval, phase in zip(
                    signal.program.stages, signal.phase_by_interval, strict=True
                )
            }
            for signal in self._network.signals
        ]

        self._sensor_inputs, self._measures_delays = sensor_inputs, measures_delays
        self._detectors = SumoDetectors(
            sumo, self._network, self._arrays.sensors, scenario.faults, sensor_inputs
        )
        self._sensor_state = create_sensor_state(self._arrays.sensors, self.now_ms / 1000)
        self._attribution: DelayAttribution | None = None
        self._total_time_loss_s: dict[str, float] = {}
        self.delays_s: Float[np.ndarray, " zones"] = np.zeros(self._arrays.sensors.zone_count)
        self.traffic = SumoTraffic(self._detectors, self.now_ms)
        self._begin_decision()

    @property
    def remaining_decision_count(self) -> int:
        """The number of complete decision intervals before the scenario's end time."""
        return (self._scenario.end_ms - self.now_ms) // self._decision_ms

    @property
    def is_done(self) -> bool:
        """A scenario without an end time runs until all trips end, or until `max_end_ms`."""
        if self.now_ms < self._scenario.end_ms:
            return False
        return (
            self.now_ms >= self._scenario.max_end_ms
            or not self.sumo.simulation.getMinExpectedNumber()
        )

    def step(self, phases: Phases | None) -> None:
        """Runs to the next decision or to the end of the episode. None requests no change."""
        until_ms = min(self.now_ms + self._decision_ms, self._scenario.max_end_ms)
        if phases is not None and self._driver is None:
            self._driver = self._create_driver()
        if (driver := self._driver) is None:
            self._run_until(until_ms)
        else:
            driver.request_phases(phases, self.now_ms)
            signals, set_state = (
                self._network.signals,
                self.sumo.trafficlight.setRedYellowGreenState,
            )
            has_faults = any(self._scenario.faults)
            events = driver.advance(until_ms, self._update_conflicts, self._run_until, has_faults)
            for index, state in events:
                set_state(signals[index].name, state)
            self._run_until(until_ms)
            driver.update_calls(self.traffic.read_calls, self.now_ms)
        self._begin_decision()

    def _begin_decision(self) -> None:
        """Builds `observation`, and advances the sensors' state to this decision."""
        now_ms, time_s = self.now_ms, self.now_ms / 1000
        if (driver := self._driver) is None:
            self._update_program_phases()
            phases, action_mask = np.array(self._program_phases), self._network.phase_mask.copy()
            green_time_s = (now_ms - self._program_green_ms) / 1000
        else:
            phases, action_mask = driver.phases, driver.compute_action_mask(now_ms)
            green_time_s = driver.compute_green_durations_s(now_ms)
        sensors = SensorSnapshot(
            self._arrays.sensors,
            self._sensor_state,
            self.traffic,
            time_s,
            phases,
            action_mask,
            self._sensor_inputs,
        )
        self._sensor_state = sensors.compute_next_state()
        if self._measures_delays:
            self._update_delays(sensors)
        self.observation = Observation(
            time_s, self._network, self._timing, phases, green_time_s, action_mask, sensors
        )

    def _update_delays(self, sensors: SensorSnapshot) -> None:
        time_loss_s, totals_s = self.traffic.read_time_loss(
            self._total_time_loss_s, self._timing.decision_s
        )
        # Absent vehicles retain their totals, because a teleporting vehicle reappears.
        self._total_time_loss_s |= totals_s
        vehicles = self.traffic.vehicles._replace(time_loss_s=time_loss_s)
        current = compute_delay_attribution(sensors.arrays, vehicles, sensors.detections)
        previous, self._attribution = self._attribution or current, current
        self.delays_s = compute_zone_delays(sensors.arrays, vehicles, previous, current)

    def _update_conflicts(
        self,
        has_event: Bool[np.ndarray, " signals"],
        target_phases: Int[np.ndarray, " signals"],
        time_to_green_s: Float[np.ndarray, " signals"],
    ) -> Bool[np.ndarray, " signals"]:
        """The driver's `OccupancyFunction`. Without faults it reads only the required junctions."""
        is_unobserved = self.traffic.is_unobserved
        signal_mask = has_event & ~np.isnan(time_to_green_s) if is_unobserved is None else has_event
        vehicles = self.traffic.read_junction_vehicles(signal_mask.nonzero()[0].tolist())
        if vehicles is None:
            return np.zeros(len(has_event), bool)
        self._sensor_state, has_conflict = update_conflicts(
            self._arrays.sensors,
            self._sensor_state,
            vehicles,
            is_unobserved,
            signal_mask,
            target_phases,
            time_to_green_s,
            self.now_ms / 1000,
        )
        return has_conflict

    def _create_driver(self) -> SignalDriver:
        scenario, states = self._scenario, self._read_signal_states()
        road_user_count = self.sumo.vehicle.getIDCount() + self.sumo.person.getIDCount()
        if self.now_ms == scenario.begin_ms and not road_user_count:
            states = [""] * len(states)  # an empty network needs no clearance
        arrays = self._arrays.signals or build_signal_arrays(
            self._network, self._timing, scenario.step_ms
        )
        return SignalDriver(self._network, self._timing, arrays, states, self.now_ms)

    def _read_signal_states(self) -> list[str]:
        read_state = self.sumo.trafficlight.getRedYellowGreenState
        return [read_state(signal.name) for signal in self._network.signals]

    def _update_program_phases(self) -> None:
        for index, state in enumerate(self._read_signal_states()):
            phase = self._phase_by_state[index].get(state, self._program_phases[index])
            if phase != self._program_phases[index]:
                self._program_phases[index], self._program_green_ms[index] = phase, self.now_ms

    def _run_until(self, time_ms: int) -> None:
        while self.now_ms < time_ms:
            remainder_ms = (self.now_ms - self._scenario.begin_ms) % self._second_ms
            next_second_ms = self.now_ms - remainder_ms + self._second_ms
            self.now_ms = min(next_second_ms, time_ms) if self._on_second else time_ms
            self.sumo.simulationStep(self.now_ms / 1000)
            self.traffic = SumoTraffic(self._detectors, self.now_ms)
            if self._on_second and self.now_ms == next_second_ms:
                self._on_second()
