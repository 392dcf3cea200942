"""Reports the vehicle slots to the sensor functions, and samples the detectors' faults."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from tsc.arrays import Array, segment_sum
from tsc.jaxsim.indexing import take
from tsc.jaxsim.records import ScenarioArrays
from tsc.jaxsim.traffic.demand import Slots
from tsc.jaxsim.traffic.slots import DRIVING, Stream, mix_bits, sample_uniform
from tsc.sensors.faults import DetectorNoise, FaultConfig, build_dropout_noise
from tsc.sensors.layout import SensorArrays
from tsc.sensors.vehicles import SlotVehicleArrays, VehicleArrays, compute_lane_readings
from tsc.zones import CHANNELS, HALTING_SPEED_MPS, QUEUED

_LOG_GAIN_STD = 0.5  # as in `sample_detector_noise`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SlotTraffic:
    """Implements `tsc.sensors.snapshot.Traffic`."""

    arrays: SensorArrays
    vehicles: VehicleArrays
    noise: DetectorNoise | None

    @property
    def is_unobserved(self) -> Bool[Array, " zones"] | None:
        return None if self.noise is None else self.noise.is_missing

    @property
    def junction_vehicles(self) -> VehicleArrays:
        if self.noise is None:
            return self.vehicles
        is_missing = self.noise.is_missing[
            self.arrays.junctions.zone_index[self.vehicles.lane_index]
        ]
        return self.vehicles._replace(is_valid=self.vehicles.is_valid & ~is_missing)

    @cached_property
    def lane_readings(self) -> Float[Array, "2 network_lanes"]:
        arrays, vehicles = self.arrays, self.vehicles
        is_vehicle = vehicles.is_valid & arrays.is_vehicle_lane[vehicles.lane_index]
        readings = compute_lane_readings(arrays, vehicles._replace(is_valid=is_vehicle))
        if self.noise is None:
            return readings
        return readings.at[:, arrays.zone_lane_index].multiply(self.noise.scalar_gain)


def read_traffic(
    arrays: ScenarioArrays, slots: Slots, seed: UInt32[Array, ""], step: Int[Array, ""]
) -> SlotTraffic:
    """Returns the traffic at the start of `step`. `VehicleArrays.time_loss_s` is 0."""
    vehicles, is_pedestrian = slots.vehicles, slots.drivers.is_pedestrian
    paths = arrays.paths
    lane = jnp.where(
        is_pedestrian, take(paths.hop_lane[:, 0], vehicles.path), take(paths.lane, vehicles.path)
    )
    rows = SlotVehicleArrays(
        vehicle_id=slots.departures.trip_index,
        lane_index=take(arrays.lanes.sensor_index, lane),
        position_m=vehicles.position_m * ~is_pedestrian,
        speed_mps=vehicles.speed_mps,
        waiting_time_s=vehicles.waiting_time_s,
        time_loss_s=jnp.zeros_like(vehicles.speed_mps),
        is_valid=(vehicles.status == DRIVING) & (~is_pedestrian | (vehicles.waiting_time_s > 0)),
    )
    faults = arrays.settings.faults
    noise = sample_noise(faults, arrays.zone_mask, seed, step) if any(faults) else None
    return SlotTraffic(arrays.sensors, rows, noise)


def read_calls(arrays: ScenarioArrays, traffic: SlotTraffic) -> Bool[Array, " zones"]:
    """Returns whether a road user waits at each stop line, or its detector has failed."""
    vehicles, sensors = traffic.vehicles, arrays.sensors
    is_halted = vehicles.is_valid & (vehicles.speed_mps < HALTING_SPEED_MPS)
    halted_counts = segment_sum(is_halted, vehicles.lane_index, len(sensors.is_internal))
    counts = halted_counts[arrays.call_sensor_index]
    has_call = segment_sum(counts, arrays.call_zone_index, sensors.zone_count) > 0
    return has_call if traffic.noise is None else has_call | traffic.noise.is_missing


def sample_noise(
    faults: FaultConfig,
    zone_mask: Bool[Array, " zones"],
    seed: UInt32[Array, ""],
    step: Int[Array, ""],
) -> DetectorNoise:
    """Returns a sample from the distribution of `sample_detector_noise`, under `jit`."""
    zone, channel = jnp.arange(len(zone_mask)), jnp.arange(CHANNELS)
    is_dead = sample_uniform(seed, Stream.DEAD_DETECTOR, zone) < faults.dead
    seed = mix_bits(mix_bits(seed, int(Stream.FAULT)), step)
    uniform = sample_uniform(seed, Stream.FAULT, zone)
    noise = build_dropout_noise(zone_mask & (is_dead | (uniform < faults.missing)))
    is_noisy = (zone_mask & ~noise.is_missing & (uniform >= 1 - faults.noisy))[:, None]
    normal = jax.scipy.special.ndtri(
        sample_uniform(seed, Stream.GAIN, zone[:, None] * CHANNELS + channel)
    )
    false_offset = sample_uniform(seed, Stream.FALSE_DETECTION, zone) * (QUEUED.stop - QUEUED.start)
    is_false = is_noisy & (channel == QUEUED.start + false_offset.astype(int)[:, None])
    return noise._replace(
        gains=jnp.where(is_noisy, jnp.exp(_LOG_GAIN_STD * normal), noise.gains),
        false_detections=is_false.astype(jnp.float32),
    )
