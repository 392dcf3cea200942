"""The interface between a simulator and a policy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from tsc.arrays import Array, get_namespace
from tsc.flows import RECENT_SHAPE
from tsc.network.road_network import Network
from tsc.sensors.flow_averages import FlowState
from tsc.sensors.junctions import JunctionVehicles
from tsc.sensors.layout import SensorArrays
from tsc.signals.timing import Timing
from tsc.zones import CHANNELS

QUEUE, SPEED = 0, 1  # the rows of `Sensors.readings`
_MAX_GREEN_TIME_FEATURE_S = 3600.0
_MAX_FLOAT16 = float(np.finfo(np.float16).max)


@runtime_checkable
class Sensors(Protocol):
    """The sensors at one decision. `zones` are in the order of `Network.approaches`."""

    @property
    def arrays(self) -> SensorArrays:
        """The sensor layout."""
        ...

    def readings(self) -> Float[Array, "2 network_lanes"]:
        """Returns the halted vehicle count and the mean speed in m/s on each of `Network.lanes`."""
        ...

    def zones(self) -> Float[Array, "zones channels"]:
        """Returns the channels of `tsc.zones`."""
        ...

    def vehicles_within(self, range_m: float) -> Float[Array, " zones"]:
        """Returns each zone's vehicle count within `range_m` upstream of its stop line."""
        ...

    def flows(self, phases: Int[Array, " signals"]) -> FlowState:
        """Returns the averages of `tsc.flows`, given the `phases` since the previous decision."""
        ...

    def get_junction_vehicles(self) -> JunctionVehicles:
        """Returns the vehicles inside the junctions of the signals that have a choice of phase."""
        ...


class ObservationFeatures(NamedTuple):
    """The input of the shared Q-network. Episodes and batches add leading axes to each field.

    The names and the order of the fields are part of the dataset format.
    """

    zones: Float[Array, "*batch zones channels"]
    recent: Float[Array, "*batch zones 4 spans"]  # flow averages
    phases: Int[Array, "*batch signals"]
    held_s: Float[Array, "*batch signals"]  # green time
    allowed: Bool[Array, "*batch signals phases"]  # action mask, restricted by any mask rules


@dataclass(frozen=True)
class Observation:
    """The network at one decision. Read `sensors` before the simulation advances."""

    time_s: Float[Array, ""] | float
    network: Network
    timing: Timing
    phases: Int[Array, " signals"]  # the current phase, or the target of a transition
    held_s: Float[Array, " signals"]  # time since that phase turned green; negative until then
    allowed: Bool[Array, "signals phases"]  # action mask: the requests that would be applied
    sensors: Sensors

    def get_features(self) -> ObservationFeatures:
        """Returns the features in the dataset's precision, so that inference matches training."""
        return self._features

    def replace_action_mask(self, action_mask: Bool[Array, "signals phases"]) -> Observation:
        """Returns this observation with `action_mask` as `allowed`, also in its features."""
        observation = replace(self, allowed=action_mask)
        if "_features" in vars(self):  # already computed to record the episode
            vars(observation)["_features"] = self._features._replace(allowed=action_mask)
        return observation

    @cached_property
    def _features(self) -> ObservationFeatures:
        sensors, phases, green_time_s = self.sensors, self.phases, self.held_s
        zone_features, flow_averages = sensors.zones(), sensors.flows(phases).recent
        xp = get_namespace(zone_features)
        return ObservationFeatures(
            zones=convert_to_float16(zone_features),
            recent=flow_averages.astype(xp.float16),
            phases=phases.astype(xp.int32),
            held_s=xp.minimum(green_time_s, _MAX_GREEN_TIME_FEATURE_S).astype(xp.float32),
            allowed=self.allowed.copy(),
        )


def create_zero_features(
    zone_count: int, signal_count: int, phase_count: int, *batch_shape: int
) -> ObservationFeatures:
    """Returns the features of an empty road network, in the dataset's precision."""
    return ObservationFeatures(
        np.zeros((*batch_shape, zone_count, CHANNELS), np.float16),
        np.zeros((*batch_shape, zone_count, *RECENT_SHAPE), np.float16),
        np.zeros((*batch_shape, signal_count), np.int32),
        np.zeros((*batch_shape, signal_count), np.float32),
        np.ones((*batch_shape, signal_count, phase_count), bool),
    )


def convert_to_float16(values: Array) -> Array:
    """Returns non-negative `values` in the dataset's precision, saturated at its maximum."""
    return get_namespace(values).minimum(values, _MAX_FLOAT16).astype(np.float16)
