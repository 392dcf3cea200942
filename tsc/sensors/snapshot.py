"""Combines the sensor functions into what a policy reads at one decision."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array
from tsc.errors import InputError
from tsc.sensors.faults import DetectorNoise, apply_faults
from tsc.sensors.flow_averages import FlowState, create_flow_state, update_flow_averages
from tsc.sensors.junctions import (
    JunctionVehicles,
    compute_conflict_mask,
    create_junction_vehicles,
    detect_junction_vehicles,
    update_junction_vehicles,
)
from tsc.sensors.layout import SensorArrays
from tsc.sensors.vehicles import VehicleArrays
from tsc.sensors.zone_features import (
    ZoneDetections,
    compute_zone_features,
    count_vehicles_within,
    detect_vehicles,
)
from tsc.zones import QUEUED


class SensorInput(enum.Flag):
    """What a policy reads. A back end skips the work for everything else."""

    NONE = 0
    READINGS = enum.auto()  # `readings`
    COUNTS = enum.auto()  # `vehicles_within`
    ZONES = enum.auto()  # `zones`
    FLOWS = enum.auto()  # `flows`
    JUNCTIONS = enum.auto()  # `get_junction_vehicles`
    ALL = READINGS | COUNTS | ZONES | FLOWS | JUNCTIONS


@runtime_checkable
class Traffic(Protocol):
    """What a back end reports at one instant. It may compute the attributes lazily."""

    @property
    def vehicles(self) -> VehicleArrays:
        """The vehicles and waiting pedestrians, before `noise` is applied."""
        ...

    @property
    def junction_vehicles(self) -> VehicleArrays:
        """The vehicles that the junctions' detectors report; may include vehicles elsewhere."""
        ...

    @property
    def lane_readings(self) -> Float[Array, "2 network_lanes"]:
        """The result of `Sensors.readings`."""
        ...

    @property
    def noise(self) -> DetectorNoise | None:
        """None if the detectors never fail."""
        ...

    @property
    def is_unobserved(self) -> Bool[Array, " zones"] | None:
        """The zones whose vehicles `junction_vehicles` may omit. None if `noise` is None."""
        ...


class SensorState(NamedTuple):
    """The state that the sensors carry from one decision to the next."""

    decision_time_s: Float[Array, ""] | float  # of the previous decision
    flows: FlowState
    junction_vehicles: JunctionVehicles


def create_sensor_state(arrays: SensorArrays, time_s: float, vehicle_count: int = 0) -> SensorState:
    """Returns the state before the first decision.

    Args:
        arrays: The sensor layout.
        time_s: Time of the first decision.
        vehicle_count: On JAX, the length of `VehicleArrays`. NumPy needs no padding.
    """
    flows = create_flow_state(arrays, vehicle_count)
    return SensorState(time_s, flows, create_junction_vehicles(arrays, vehicle_count))


@dataclass(frozen=True)
class SensorSnapshot:
    """Implements `tsc.simulator.Sensors`. Each reading is computed on demand from the fields."""

    arrays: SensorArrays
    previous_state: SensorState
    traffic: Traffic
    time_s: Float[Array, ""] | float
    phases: Int[Array, " signals"]
    action_mask: Bool[Array, "signals phases"]
    inputs: SensorInput = SensorInput.ALL

    def readings(self) -> Float[Array, "2 network_lanes"]:
        self._require_input(SensorInput.READINGS)
        return self.traffic.lane_readings

    def vehicles_within(self, range_m: float) -> Float[Array, " zones"]:
        self._require_input(SensorInput.COUNTS)
        counts = count_vehicles_within(self.arrays, self.detections, range_m)
        return counts if self.traffic.noise is None else counts * self.traffic.noise.scalar_gain

    def zones(self) -> Float[Array, "zones channels"]:
        self._require_input(SensorInput.ZONES)
        return self._zone_features

    def flows(self, phases: Int[Array, " signals"]) -> FlowState:
        self._require_input(SensorInput.FLOWS)
        return self._flow_state if phases is self.phases else self._compute_flow_state(phases)

    def get_junction_vehicles(self) -> JunctionVehicles:
        self._require_input(SensorInput.JUNCTIONS)
        return self._junction_vehicles

    def compute_next_state(self) -> SensorState:
        """Returns the state after this decision. Only the fields for `inputs` are updated."""
        _, flows, junction_vehicles = self.previous_state
        if SensorInput.FLOWS in self.inputs:
            flows = self._flow_state
        if SensorInput.JUNCTIONS in self.inputs and self.traffic.noise is not None:
            junction_vehicles = self._junction_vehicles
        return SensorState(self.time_s, flows, junction_vehicles)

    @cached_property
    def detections(self) -> ZoneDetections:
        """The result of `detect_vehicles` for `traffic.vehicles`."""
        return detect_vehicles(self.arrays, self.traffic.vehicles)

    @cached_property
    def _zone_features(self) -> Float[Array, "zones channels"]:
        features = compute_zone_features(self.arrays, self.traffic.vehicles, self.detections)
        if self.traffic.noise is not None:
            features = apply_faults(features, self.traffic.noise)
        return set_read_only(features)

    @cached_property
    def _flow_state(self) -> FlowState:
        return self._compute_flow_state(self.phases)

    @cached_property
    def _junction_vehicles(self) -> JunctionVehicles:
        detected = detect_junction_vehicles(
            self.arrays, self.traffic.junction_vehicles, self.time_s
        )
        if (is_unobserved := self.traffic.is_unobserved) is None:
            return detected
        previous = self.previous_state.junction_vehicles
        has_choice = self.action_mask.sum(axis=1) > 1
        return update_junction_vehicles(
            self.arrays, previous, detected, is_unobserved, has_choice, self.time_s
        )

    def _compute_flow_state(self, phases: Int[Array, " signals"]) -> FlowState:
        state = update_flow_averages(
            self.arrays,
            self.previous_state.flows,
            self.traffic.vehicles,
            self.detections,
            queue_lengths=self._zone_features[:, QUEUED].sum(axis=1),
            phases=phases,
            elapsed_s=self.time_s - self.previous_state.decision_time_s,
            noise=self.traffic.noise,
        )
        set_read_only(state.recent)
        return state

    def _require_input(self, sensor_input: SensorInput) -> None:
        if sensor_input not in self.inputs:
            raise InputError(
                f"the policy read a sensor that it does not declare; add {sensor_input} to its "
                "sensor_inputs"
            )


def update_conflicts(
    arrays: SensorArrays,
    state: SensorState,
    vehicles: VehicleArrays,
    is_unobserved: Bool[Array, " zones"] | None,
    signal_mask: Bool[Array, " signals"],
    target_phases: Int[Array, " signals"],
    time_to_green_s: Float[Array, " signals"],
    time_s: Float[Array, ""] | float,
) -> tuple[SensorState, Bool[Array, " signals"]]:
    """Returns the updated state, and the result of `compute_conflict_mask`.

    If detectors can fail, call it at every interval of a transition, so that vehicles remain
    tracked if the reading at the last interval is missing.

    Args:
        arrays: The sensor layout.
        state: The current sensor state.
        vehicles: `Traffic.junction_vehicles`, at least for the signals in `signal_mask`.
        is_unobserved: `Traffic.is_unobserved`.
        signal_mask: The signals that start an interval at `time_s`. The result is False elsewhere.
        target_phases: The phase to which each signal is switching.
        time_to_green_s: Time from `time_s` to the start of that phase's green.
        time_s: The current time.
    """
    tracked = detect_junction_vehicles(arrays, vehicles, time_s)
    if is_unobserved is not None:
        tracked = update_junction_vehicles(
            arrays, state.junction_vehicles, tracked, is_unobserved, signal_mask, time_s
        )
        state = state._replace(junction_vehicles=tracked)
    has_conflict = compute_conflict_mask(arrays, tracked, target_phases, time_to_green_s, time_s)
    return state, has_conflict & signal_mask


def set_read_only(array: Array) -> Array:
    """Returns `array`, protected against a policy that would modify a recorded value in place."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array
