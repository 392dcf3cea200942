"""Reads the traffic of a running simulation into arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, repeat
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tsc.network.road_network import Network
from tsc.sensors.costs import compute_costs
from tsc.sensors.faults import DetectorNoise, FaultConfig, sample_detector_noise
from tsc.sensors.layout import SensorArrays, index_monitored_lanes
from tsc.sensors.snapshot import SensorInput, set_read_only
from tsc.sensors.vehicles import VehicleArrays
from tsc.simulator import QUEUE
from tsc.sumo.runtime.session import Sumo, bind_getters

_INPUTS_WITH_SPEEDS = SensorInput.ZONES | SensorInput.FLOWS | SensorInput.JUNCTIONS
_LANE_GETTERS = (
    *("getLastStepHaltingNumber", "getLastStepMeanSpeed", "getLastStepVehicleIDs"),
    *("getLastStepVehicleNumber", "getWaitingTime"),
)
_VEHICLE_GETTERS = (
    *("getIDList", "getLaneID", "getLanePosition", "getSpeed", "getTimeLoss", "getWaitingTime"),
)


class _WaitingPedestrians(NamedTuple):
    names: list[str]
    lane_indices: list[int]  # of their crossings
    waiting_times_s: list[float]


class SumoDetectors:
    """The lookup tables and settings of one episode, which every `SumoTraffic` uses.

    Args:
        sumo: The running simulation.
        network: Its network.
        arrays: The result of `build_sensor_arrays` for `network`.
        faults: The probabilities of detector faults.
        inputs: What will be read. Speeds and waiting times are 0 unless an input needs them.
    """

    def __init__(
        self,
        sumo: Sumo,
        network: Network,
        arrays: SensorArrays,
        faults: FaultConfig,
        inputs: SensorInput,
    ) -> None:
        self.sumo, self.network, self.arrays, self.faults = sumo, network, arrays, faults
        self.lane = bind_getters(sumo, "lane", _LANE_GETTERS)
        self.vehicle = bind_getters(sumo, "vehicle", _VEHICLE_GETTERS)
        self.reads_speeds = bool(inputs & _INPUTS_WITH_SPEEDS)
        self.seed = int(sumo.simulation.getOption("seed"))
        self.lane_ids = [lane.name for lane in network.lanes]
        self.speed_limits_mps: list[float] = arrays.speed_limit_mps.tolist()
        self.incoming_lanes: list[int] = sorted(set(arrays.zone_lane_index.tolist()))
        # The first `zone_count` call detectors are the incoming lanes.
        self.upstream_call_detectors = network.call_detector_lanes[arrays.zone_count :]
        self.crossing_lane_by_edge: dict[str, int] = {
            sumo.lane.getEdgeID(self.lane_ids[lane_index]): lane_index
            for lane_index in arrays.zone_lane_index[~arrays.is_vehicle_zone].tolist()
        }

    @cached_property
    def lane_indices(self) -> dict[str, int]:
        """The index in `arrays` of each monitored lane, by its id."""
        return index_monitored_lanes(self.network)


class SumoTraffic:
    """Implements `Traffic` for one instant, and is valid until the simulation advances.

    Calls into SUMO dominate the run time, so each attribute is read on first use.
    """

    def __init__(self, detectors: SumoDetectors, time_ms: int) -> None:
        self._detectors, self._time_ms = detectors, time_ms
        self._arrays = detectors.arrays

    @cached_property
    def noise(self) -> DetectorNoise | None:
        faults, seed = self._detectors.faults, self._detectors.seed
        if not any(faults):
            return None
        return sample_detector_noise(faults, self._arrays.zone_count, seed, self._time_ms)

    @property
    def is_unobserved(self) -> Bool[np.ndarray, " zones"] | None:
        return None if self.noise is None else self.noise.is_missing

    @cached_property
    def lane_readings(self) -> Float[np.ndarray, "2 network_lanes"]:
        readings = np.fromiter(chain(*self._true_lane_readings), np.float32).reshape(2, -1)
        if self.noise is not None:
            readings[:, self._arrays.zone_lane_index] *= self.noise.scalar_gain
        return set_read_only(readings)

    @cached_property
    def vehicles(self) -> VehicleArrays:
        """All vehicles, then the waiting pedestrians. `time_loss_s` is 0; see `read_time_loss`."""
        vehicle, lane_indices = self._detectors.vehicle, self._detectors.lane_indices
        names, (person_names, person_lanes, person_waits_s) = self._vehicle_names, self._pedestrians
        unmonitored_index = len(lane_indices)
        lanes = list(
            map(lane_indices.get, map(vehicle.getLaneID, names), repeat(unmonitored_index))
        )
        lane_index = np.array(lanes + person_lanes, int)
        is_monitored = lane_index[: len(names)] != unmonitored_index
        monitored_names = list(compress(names, is_monitored.tolist()))

        getters = [vehicle.getLanePosition]
        if self._detectors.reads_speeds:
            getters += vehicle.getSpeed, vehicle.getWaitingTime
        columns = np.zeros((4, len(lane_index)))
        columns[: len(getters), is_monitored.nonzero()[0]] = _read_columns(getters, monitored_names)
        position_m, speed_mps, waiting_time_s, time_loss_s = columns
        if person_names:
            waiting_time_s[len(names) :] = person_waits_s
        # A person may have the same name as a vehicle, so it is hashed as a 1-tuple.
        vehicle_id = np.fromiter(map(hash, (*names, *zip(person_names))), int, len(lane_index))
        is_valid = np.ones(len(lane_index), bool)
        return VehicleArrays(
            vehicle_id, lane_index, position_m, speed_mps, waiting_time_s, time_loss_s, is_valid
        )

    @property
    def junction_vehicles(self) -> VehicleArrays:
        return self._mask_unobserved(self.vehicles)

    def read_junction_vehicles(self, signal_indices: Iterable[int]) -> VehicleArrays | None:
        """Returns `junction_vehicles` for only the given signals.

        Returns None if those junctions are empty and the detectors never fail, because then there
        is neither a conflict nor a state to update.
        """
        vehicle, read_names = self._detectors.vehicle, self._detectors.lane.getLastStepVehicleIDs
        names_and_lanes = [
            (name, self._detectors.lane_indices[lane.name])
            for signal_index in signal_indices
            for lane in self._detectors.network.inner_lanes[signal_index]
            for name in read_names(lane.name)
        ]
        if not names_and_lanes and self.noise is None:
            return None
        names = [name for name, _ in names_and_lanes]
        getters = vehicle.getLanePosition, vehicle.getSpeed, vehicle.getWaitingTime
        position_m, speed_mps, waiting_time_s = _read_columns(getters, names)
        vehicles = VehicleArrays(
            vehicle_id=np.array(list(map(hash, names)), int),
            lane_index=np.array([lane_index for _, lane_index in names_and_lanes], int),
            position_m=position_m,
            speed_mps=speed_mps,
            waiting_time_s=waiting_time_s,
            time_loss_s=np.zeros(len(names)),
            is_valid=np.ones(len(names), bool),
        )
        return self._mask_unobserved(vehicles)

    def read_time_loss(
        self, previous_totals_s: Mapping[str, float], elapsed_s: float
    ) -> tuple[Float[np.ndarray, " vehicles"], dict[str, float]]:
        """Returns `VehicleArrays.time_loss_s`, and each vehicle's total since its departure.

        Args:
            previous_totals_s: The most recent total of each vehicle, by name.
            elapsed_s: The decision interval, which bounds the time loss of a pedestrian.
        """
        names = self._vehicle_names
        totals_s = list(map(self._detectors.vehicle.getTimeLoss, names))
        previous_s = np.fromiter(map(previous_totals_s.get, names, repeat(0.0)), float, len(names))
        waits_s = self._pedestrians.waiting_times_s
        pedestrian_losses_s = [min(wait_s, elapsed_s) for wait_s in waits_s]
        time_loss_s = np.array(totals_s + pedestrian_losses_s)
        time_loss_s[: len(names)] -= previous_s
        return time_loss_s, dict(zip(names, totals_s, strict=True))

    def read_calls(self) -> Bool[np.ndarray, " zones"]:
        """Returns whether a road user waits at each stop line, or its detector has failed."""
        zone_lane_index = self._arrays.zone_lane_index
        read_halted_count = self._detectors.lane.getLastStepHaltingNumber
        has_call = self.lane_readings[QUEUE][zone_lane_index] > 0
        for zone_index, lane_id in self._detectors.upstream_call_detectors:
            if not has_call[zone_index] and read_halted_count(lane_id):
                has_call[zone_index] = True
        for lane_index in set(self._pedestrians.lane_indices):
            has_call |= zone_lane_index == lane_index
        return has_call if self.noise is None else has_call | self.noise.is_missing

    def read_queue_waiting_times(self) -> tuple[list[int], list[float]]:
        """Returns the incoming lanes with a halted vehicle, and their total waiting times in s."""
        halted_counts = self._true_lane_readings[QUEUE]
        lane_indices = [i for i in self._detectors.incoming_lanes if halted_counts[i]]
        return lane_indices, self._read_waiting_times_s(lane_indices)

    def read_costs_and_counts(
        self,
    ) -> tuple[Float[np.ndarray, " signals"], Float[np.ndarray, " signals"]]:
        """Returns `compute_costs`, and the vehicle count on each signal's incoming lanes."""
        lane_ids, incoming_lanes = self._detectors.lane_ids, self._detectors.incoming_lanes
        read_count = self._detectors.lane.getLastStepVehicleNumber
        counts = [read_count(lane_ids[i]) for i in incoming_lanes]
        occupied_lanes = list(compress(incoming_lanes, counts))
        waiting_times_s = np.array(self._read_waiting_times_s(occupied_lanes))
        costs = compute_costs(self._arrays, np.array(occupied_lanes, int), waiting_times_s)
        # With a waiting time of 1 for each vehicle, the cost is the vehicle count.
        return costs, compute_costs(self._arrays, np.array(incoming_lanes), np.array(counts, float))

    @cached_property
    def _vehicle_names(self) -> Sequence[str]:
        return self._detectors.vehicle.getIDList()

    @cached_property
    def _true_lane_readings(self) -> tuple[list[int], list[float]]:
        """The halted vehicle count and the mean speed on each lane, without faults."""
        lane, detectors = self._detectors.lane, self._detectors
        speeds_mps = list(map(lane.getLastStepMeanSpeed, detectors.lane_ids))
        read_halted_count = lane.getLastStepHaltingNumber
        rows = zip(detectors.lane_ids, speeds_mps, detectors.speed_limits_mps, strict=True)
        # The mean speed on an empty lane is its speed limit, which saves the second call.
        halted_counts = [
            0 if speed_mps == limit_mps else read_halted_count(lane_id)
            for lane_id, speed_mps, limit_mps in rows
        ]
        return halted_counts, speeds_mps

    @cached_property
    def _pedestrians(self) -> _WaitingPedestrians:
        person, lane_by_edge = self._detectors.sumo.person, self._detectors.crossing_lane_by_edge
        names, lane_indices, waiting_times_s = [], [], []
        for name in person.getIDList() if lane_by_edge else ():
            waiting_time_s = person.getWaitingTime(name)
            if waiting_time_s > 0 and (edge_id := person.getNextEdge(name)) in lane_by_edge:
                names.append(name)
                lane_indices.append(lane_by_edge[edge_id])
                waiting_times_s.append(waiting_time_s)
        return _WaitingPedestrians(names, lane_indices, waiting_times_s)

    def _read_waiting_times_s(self, lane_indices: list[int]) -> list[float]:
        read_waiting_time_s, lane_ids = (
            self._detectors.lane.getWaitingTime,
            self._detectors.lane_ids,
        )
        return [read_waiting_time_s(lane_ids[i]) for i in lane_indices]

    def _mask_unobserved(self, vehicles: VehicleArrays) -> VehicleArrays:
        """Invalidates the junction vehicles that came from a zone whose detector has failed."""
        if self.noise is None:
            return vehicles
        zone_index = self._arrays.junctions.zone_index[vehicles.lane_index]
        return vehicles._replace(is_valid=~self.noise.is_missing[zone_index])


def _read_columns(
    getters: Sequence[Callable[[str], float]], names: Sequence[str]
) -> Float[np.ndarray, "getters names"]:
    values = chain.from_iterable(map(getter, names) for getter in getters)
    return np.fromiter(values, float, len(getters) * len(names)).reshape(len(getters), len(names))
