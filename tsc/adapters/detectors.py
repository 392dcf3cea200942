"""Converts the readings of roadside detectors into arrays, and tracks detector failures."""

import logging
import reprlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, repeat

import numpy as np
from jaxtyping import Bool, Float

from tsc.adapters.readings import MAX_SPEED_MPS, ParsedReadings, Readings, parse_readings
from tsc.errors import InputError
from tsc.network.road_network import Network
from tsc.sensors.faults import DetectorNoise, build_dropout_noise
from tsc.sensors.layout import SensorArrays, build_sensor_arrays, index_monitored_lanes
from tsc.sensors.vehicles import VehicleArrays, compute_lane_readings
from tsc.zones import HALTING_SPEED_MPS

_LOGGER = logging.getLogger("tsc.roadside")
_LOG_INTERVAL_S = 3600.0  # between two records about one lane
_CALL_SPEED_MPS = 2.0  # a slower vehicle calls for green; above speed noise and queue creep


@dataclass(frozen=True)
class RoadsideTraffic:
    """Implements `Traffic` for the readings of one step."""

    arrays: SensorArrays
    lane_indices: Mapping[str, int]
    readings: ParsedReadings
    waiting_time_by_track_s: Mapping[Hashable, float]
    failed_lanes: frozenset[str]
    previous_id_by_track: Mapping[Hashable, int]  # the vehicle ids at the previous decision
    min_new_id: int  # exceeds every id of an earlier decision

    @cached_property
    def vehicle_id_by_track(self) -> dict[Hashable, int]:
        """A distinct integer for each track. Hashes can collide: hash(-1) == hash(-2)."""
        return {
            track_id: self.previous_id_by_track.get(track_id, new_id)
            for new_id, track_id in enumerate(self.readings.track_ids, self.min_new_id)
        }

    @cached_property
    def vehicles(self) -> VehicleArrays:
        rows_by_lane, track_ids, position_m, speed_mps = self.readings
        lane_indices = np.array([self.lane_indices[lane] for lane in rows_by_lane], int)
        row_counts = np.array([len(rows) for rows in rows_by_lane.values()], int)
        waiting_times_s = map(self.waiting_time_by_track_s.get, track_ids, repeat(0.0))
        return VehicleArrays(
            vehicle_id=np.fromiter(map(self.vehicle_id_by_track.get, track_ids), int),
            lane_index=lane_indices.repeat(row_counts),
            position_m=position_m,
            speed_mps=speed_mps,
            waiting_time_s=np.fromiter(waiting_times_s, float, len(track_ids)),
            time_loss_s=np.zeros(len(track_ids)),  # only training uses it
            is_valid=np.ones(len(track_ids), bool),
        )

    @property
    def junction_vehicles(self) -> VehicleArrays:
        return self.vehicles

    @property
    def lane_readings(self) -> Float[np.ndarray, "2 network_lanes"]:
        return compute_lane_readings(self.arrays, self.vehicles)

    @cached_property
    def noise(self) -> DetectorNoise:
        return build_dropout_noise(self._is_lane_failed[self.arrays.zone_lane_index])

    @cached_property
    def is_unobserved(self) -> Bool[np.ndarray, " zones"]:
        junctions, is_failed = self.arrays.junctions, self._is_lane_failed
        is_unobserved = is_failed[self.arrays.zone_lane_index]
        is_unobserved[junctions.zone_index[is_failed & junctions.is_junction_lane]] = True
        return is_unobserved

    @cached_property
    def _is_lane_failed(self) -> Bool[np.ndarray, " lanes"]:
        is_failed = np.zeros(len(self.arrays.is_internal), bool)
        is_failed[[self.lane_indices[lane] for lane in self.failed_lanes]] = True
        return is_failed


class RoadsideDetectors:
    """Accumulates waiting times and calls from readings that arrive every `step_s`.

    Attributes:
        arrays: The sensor layout of the network.
        lanes: The ids of the lanes that have a detector.
        failed_lanes: The lanes that were missing or invalid in the latest readings.
    """

    def __init__(self, network: Network, step_s: float) -> None:
        self.arrays = build_sensor_arrays(network)
        self._network, self._step_s = network, step_s
        self._lane_indices = index_monitored_lanes(network)
        self.lanes = frozenset(self._lane_indices)
        self.failed_lanes = frozenset[str]()
        incoming_lanes = [network.lanes[index].name for index in self.arrays.zone_lane_index]
        self._incoming_lanes = frozenset(incoming_lanes)
        self._crossing_lanes = set(compress(incoming_lanes, ~self.arrays.is_vehicle_zone))
        self._calling_lanes = set[str]()
        self._next_log_time_s: dict[str, float] = {}
        self._waiting_time_by_track_s: dict[Hashable, float] = {}
        self._vehicle_id_by_track: dict[Hashable, int] = {}
        self._min_new_id = 0

    def process_readings(self, readings: Readings, time_s: float) -> RoadsideTraffic:
        """Returns the traffic at `time_s`. If it raises `InputError`, no state has changed."""
        if not isinstance(readings, Mapping):
            raise InputError("readings must map lane ids to lists; pass {} if there are none")
        if not self.lanes.issuperset(readings):
            unknown_lane = next(lane for lane in readings if lane not in self.lanes)
            raise InputError(f"no detector is on lane {unknown_lane!r}; see Roadside.lanes")
        parsed, invalid_lanes = parse_readings(readings)
        self._log_invalid_lanes(invalid_lanes, readings, time_s)
        self.failed_lanes = self._incoming_lanes.difference(readings) | invalid_lanes
        self._update_waiting_times(parsed)
        self._register_calls(parsed)
        return RoadsideTraffic(
            self.arrays,
            self._lane_indices,
            parsed,
            self._waiting_time_by_track_s,
            self.failed_lanes,
            self._vehicle_id_by_track,
            self._min_new_id,
        )

    def retain_vehicle_ids(self, traffic: RoadsideTraffic) -> None:
        """Stores the ids of a decision's `traffic`, so that the next decision reuses them."""
        self._vehicle_id_by_track = traffic.vehicle_id_by_track
        self._min_new_id += len(traffic.readings.track_ids)

    def pop_calls(self) -> Bool[np.ndarray, " zones"]:
        """Returns and clears the zones in which a road user may have waited since the last pop."""
        calling_lanes, self._calling_lanes = self._calling_lanes, set()
        has_call = np.zeros(self.arrays.zone_count, bool)
        detectors = self._network.call_detector_lanes
        has_call[[zone_index for zone_index, lane in detectors if lane in calling_lanes]] = True
        return has_call

    def _update_waiting_times(self, readings: ParsedReadings) -> None:
        previous_s = self._waiting_time_by_track_s
        is_halted = (readings.speeds_mps < HALTING_SPEED_MPS).tolist()
        self._waiting_time_by_track_s = {
            track_id: previous_s.get(track_id, 0) + self._step_s
            for track_id in compress(readings.track_ids, is_halted)
        }

    def _register_calls(self, readings: ParsedReadings) -> None:
        rows_by_lane = readings.by_lane
        row_counts = np.fromiter(map(len, rows_by_lane.values()), int, len(rows_by_lane))
        has_slow_vehicle = np.logical_or.reduceat(
            readings.speeds_mps < _CALL_SPEED_MPS, row_counts.cumsum() - row_counts
        )
        self._calling_lanes.update(
            self.failed_lanes,
            compress(rows_by_lane, has_slow_vehicle.tolist()),
            self._crossing_lanes.intersection(rows_by_lane),
        )

    def _log_invalid_lanes(self, lanes: set[str], readings: Readings, time_s: float) -> None:
        due_lanes = sorted(lane for lane in lanes if time_s >= self._next_log_time_s.get(lane, 0.0))
        if due_lanes:
            self._next_log_time_s |= dict.fromkeys(due_lanes, time_s + _LOG_INTERVAL_S)
            _LOGGER.warning(
                "failed detector on %s: a reading must be a list of (track_id, position_m, "
                "speed_mps) with finite position_m and speed_mps in [0, %g], but %r reported %s",
                ", ".join(due_lanes),
                MAX_SPEED_MPS,
                due_lanes[0],
                reprlib.repr(readings[due_lanes[0]]),
            )
