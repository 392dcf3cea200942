"""Runs a controller on the readings of external detectors, without SUMO."""

import logging
import math
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.adapters.detectors import RoadsideDetectors, RoadsideTraffic
from tsc.adapters.readings import Readings
from tsc.controllers.interface import Controller
from tsc.controllers.learned import pretrained
from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.sensors.snapshot import SensorSnapshot, create_sensor_state, update_conflicts
from tsc.signals.arrays import build_signal_arrays
from tsc.signals.driver import SignalDriver
from tsc.signals.program_warnings import describe_timing_warnings
from tsc.signals.timing import PROTOCOLS, to_milliseconds
from tsc.simulator import Observation

_LOGGER = logging.getLogger("tsc.roadside")
_CALL_TIMEOUT_S = 60.0  # the longest gap in detections that does not restart the maximum red


class SignalOutput(NamedTuple):
    """What one signal displays."""

    phase: int  # the current phase, or the target of a transition
    state: str  # a color for each link, in SUMO's notation


class Roadside:
    """Controls the signals of a network, starting from all red.

    Args:
        network: The network, as from `tsc.read_network`.
        controller: A controller with a policy; by default `pretrained` with the safe timing.
        step_s: Time between two calls of `step`. It must divide the decision interval.

    Attributes:
        lanes: The ids of the lanes whose readings `step` accepts.
    """

    def __init__(
        self, network: Network, controller: Controller | None = None, step_s: float = 1.0
    ) -> None:
        self._controller = controller = controller or pretrained(network, PROTOCOLS["safe"])
        if controller.policy is None:
            raise InputError(f"{controller.name} runs inside SUMO; pass a controller with a policy")
        required_network, timing = controller.required_network, controller.timing
        if required_network and not required_network.has_same_layout(network):
            raise InputError(
                f"{controller.name} was built for a network with other lanes or phases"
            )
        self._decision_ms = to_milliseconds(timing.decision_s)
        self._step_ms = to_milliseconds(step_s) if math.isfinite(step_s) else 0
        if self._step_ms <= 0 or self._decision_ms % self._step_ms:
            raise InputError(
                f"step_s is {step_s}, but must be a positive divisor of decision_s "
                f"({timing.decision_s:g})"
            )
        self._network, self._now_ms = network, 0
        self._states: list[str] = ["r" * signal.link_count for signal in network.signals]
        signal_arrays = build_signal_arrays(network, timing, self._step_ms, _CALL_TIMEOUT_S)
        self._driver = SignalDriver(network, timing, signal_arrays, self._states, 0)
        self._detectors = RoadsideDetectors(network, self._step_ms / 1000)
        self._sensor_state = create_sensor_state(self._detectors.arrays, 0.0)
        self.lanes = self._detectors.lanes
        for message in describe_timing_warnings(network, timing):
            _LOGGER.warning(message)

    @property
    def failed_lanes(self) -> frozenset[str]:
        """The lanes that counted as failed detectors in the last `step`."""
        return self._detectors.failed_lanes

    def step(self, readings: Readings) -> dict[str, SignalOutput]:
        """Returns what each signal displays for the next `step_s`, by signal name.

        Args:
            readings: By lane id, a list of (track_id, position_m, speed_mps), with the position
                measured from the start of the lane. An omitted incoming lane or crossing counts as
                a failed detector, and so does any lane with an invalid reading.
        """
        driver, now_ms = self._driver, self._now_ms
        traffic = self._detectors.process_readings(readings, now_ms / 1000)
        if now_ms % self._decision_ms == 0:
            observation = self._begin_decision(traffic)
            driver.request_phases(self._controller.select_phases(observation), now_ms)
        self._now_ms += self._step_ms
        find_conflicts = partial(self._update_conflicts, traffic, now_ms / 1000)
        for signal_index, state in driver.advance(self._now_ms, find_conflicts):
            self._states[signal_index] = state
        outputs = zip(self._network.signals, driver.phases.tolist(), self._states, strict=True)
        return {signal.name: SignalOutput(phase, state) for signal, phase, state in outputs}

    def _begin_decision(self, traffic: RoadsideTraffic) -> Observation:
        """Updates the maximum red and the sensor state, and returns the observation."""
        network, driver, now_ms = self._network, self._driver, self._now_ms
        if now_ms == 0:
            phases, action_mask = np.zeros(len(network.signals), int), network.phase_mask.copy()
            green_time_s = np.zeros(len(network.signals))
        else:
            driver.update_calls(self._detectors.pop_calls, now_ms)
            phases, action_mask = driver.phases, driver.compute_action_mask(now_ms)
            green_time_s = driver.compute_green_durations_s(now_ms)
        time_s, timing = now_ms / 1000, self._controller.timing
        sensors = SensorSnapshot(
            traffic.arrays,
            self._sensor_state,
            traffic,
            time_s,
            phases,
            action_mask,
            self._controller.sensor_inputs,
        )
        self._sensor_state = sensors.compute_next_state()
        self._detectors.retain_vehicle_ids(traffic)
        return Observation(time_s, network, timing, phases, green_time_s, action_mask, sensors)

    def _update_conflicts(
        self,
        traffic: RoadsideTraffic,
        time_s: float,
        has_event: Bool[np.ndarray, " signals"],
        target_phases: Int[np.ndarray, " signals"],
        time_to_green_s: Float[np.ndarray, " signals"],
    ) -> Bool[np.ndarray, " signals"]:
        self._sensor_state, has_conflict = update_conflicts(
            traffic.arrays,
            self._sensor_state,
            traffic.junction_vehicles,
            traffic.is_unobserved,
            has_event,
            target_phases,
            time_to_green_s,
            time_s,
        )
        return has_conflict
