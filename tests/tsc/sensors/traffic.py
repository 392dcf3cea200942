"""Builds networks, vehicles and observations for the tests of the sensor functions."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import tsc
from tests.helpers import TIMING, build_signal
from tsc.network.road_network import InternalLane, Lane, Network
from tsc.sensors.layout import build_sensor_arrays, index_monitored_lanes
from tsc.sensors.vehicles import VehicleArrays


class Vehicle(NamedTuple):
    name: str
    lane: str
    position_m: float = 0.0
    speed_mps: float = 0.0
    waiting_time_s: float = 0.0
    time_loss_s: float = 0.0


class StaticTraffic(NamedTuple):
    """Implements `Traffic`."""

    vehicles: VehicleArrays
    lane_readings: Any = None
    noise: Any = None

    @property
    def junction_vehicles(self):
        return self.vehicles

    @property
    def is_unobserved(self):
        return None if self.noise is None else self.noise.is_missing


def build_vehicles(network, *vehicles):
    lane_indices = index_monitored_lanes(network)
    return VehicleArrays(
        np.array([hash(vehicle.name) for vehicle in vehicles], int),
        np.array([lane_indices.get(vehicle.lane, len(lane_indices)) for vehicle in vehicles], int),
        *np.array([vehicle[2:] for vehicle in vehicles], float).reshape(-1, 4).T,
        np.ones(len(vehicles), bool),
    )


def build_junction(signal, link_count=3):
    """Returns a network with one signal, whose link i has the 30 m internal lane ":i"."""
    lanes = tuple(Lane(f"lane{i}", 100.0, 14.0) for i in range(7))
    internal_lanes = tuple(InternalLane(f":{i}", i, i, 14.0, 30.0) for i in range(link_count))
    return Network(lanes, (signal,), inner_lanes=(internal_lanes,))


# Phases: through traffic with a permissive left turn, the protected left turn, and cross traffic.
INTERVALS = [("Ggr", 20), ("ygr", 3), ("rGr", 8), ("ryr", 3), ("rrG", 20), ("rry", 3)]
JUNCTION = build_junction(build_signal("S", INTERVALS))
# Phases: the main street with its crossing, cross traffic, and the main street alone.
LINKS = [(0, 0, 1), (1, 2, 3), (2, 4, 5), (3, 6, 6)]
CROSSING_JUNCTION = build_junction(build_signal("S", [("GgrG", 20), ("rrGr", 20)], LINKS))
# The internal lanes are 30 m long.
TURNING = Vehicle("turning", ":1", position_m=15, speed_mps=0, waiting_time_s=4)
SLOW = Vehicle("slow", ":0", position_m=0, speed_mps=4)


def build_observation(network, phases, time_s=0.0, green_time_s=0.0, **sensor_values):
    """Returns an observation whose sensor methods return `sensor_values`, by method name."""
    method_names = "readings", "zones", "vehicles_within", "flows", "get_junction_vehicles"
    methods = {name: lambda *_, name=name: sensor_values[name] for name in method_names}
    sensors = SimpleNamespace(arrays=build_sensor_arrays(network), **methods)
    green_times_s = np.full(len(phases), float(green_time_s))
    return tsc.Observation(
        time_s, network, TIMING, np.array(phases), green_times_s, network.phase_mask, sensors
    )
