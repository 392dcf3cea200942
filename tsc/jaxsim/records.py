"""The static arrays of a scenario. Row 0 of `LaneArrays` and of `PathArrays` means "none"."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
from jaxtyping import Bool, Float, Int, UInt8, UInt32

from tsc.arrays import Array
from tsc.network.road_network import Network
from tsc.sensors.faults import FaultConfig
from tsc.sensors.layout import SensorArrays
from tsc.sensors.snapshot import SensorInput
from tsc.signals.arrays import SignalArrays
from tsc.signals.timing import Timing

FAR_M = 1e6  # the distance to something that does not exist; finite, so that differences are too
NEVER_S = 1e9
CELLS_PER_WORD = 32


class LaneArrays(NamedTuple):
    """The lanes that some trip can use: of edges, inside junctions, and of crossings."""

    length_m: Float[Array, " lanes"]
    speed_limit_mps: Float[Array, " lanes"]
    is_internal: Bool[Array, " lanes"]
    sensor_index: Int[Array, " lanes"]  # `VehicleArrays.lane_index`
    cost_signal_index: Int[Array, " lanes"]  # of the signal at its end, or -1
    # The entry to an internal lane shows `fixed_color` or, if that is 0, a link of a program.
    fixed_color: Int[Array, " lanes"]
    program_index: Int[Array, " lanes"]
    link_index: Int[Array, " lanes"]
    is_controlled: Bool[Array, " lanes"]  # whether `program_index` is a signal of `Network`
    is_waiting_point: Bool[Array, " lanes"]  # its color is that of the junction's entry
    keeps_clear: Bool[Array, " lanes"]
    visibility_m: Float[Array, " lanes"]


class CellArrays(NamedTuple):
    """The cells into which `tsc.jaxsim.traffic.cells` divides the lanes."""

    empty_words: UInt32[Array, " words"]  # zeros, with a bit for each cell
    length_m: Float[Array, ""]  # no vehicle is shorter


class ConflictArrays(NamedTuple):
    """Pairs of internal lanes, where a vehicle on `foe_lane` can obstruct one on `lane`.

    A foe obstructs until its rear passes `foe_clear_m`. It is then an obstacle at its own position
    plus `shift_m`, or at `start_m` if that is farther.
    """

    lane: Int[Array, " conflicts"]
    foe_lane: Int[Array, " conflicts"]
    start_m: Float[Array, " conflicts"]
    shift_m: Float[Array, " conflicts"]
    foe_start_m: Float[Array, " conflicts"]  # a foe that is halted before it does not obstruct
    foe_clear_m: Float[Array, " conflicts"]
    foe_has_priority: Bool[Array, " conflicts"]  # otherwise the vehicle that is farther in has
    # Pairs where a vehicle that must yield at `yielding_lane` waits for those near `priority_lane`.
    yielding_lane: Int[Array, " yields"]
    priority_lane: Int[Array, " yields"]


class PathArrays(NamedTuple):
    """A path is a lane together with the rest of a route. Distances start at the lane's start."""

    lane: Int[Array, " paths"]
    length_m: Float[Array, " paths"]
    speed_limit_mps: Float[Array, " paths"]
    first_cell: Int[Array, " paths"]  # of the lane
    last_cell: Int[Array, " paths"]
    # The lanes that follow without a lane change, as far as a vehicle needs to brake.
    hop_path: Int[Array, "paths hops"]
    hop_lane: Int[Array, "paths hops"]
    hop_start_m: Float[Array, "paths hops"]
    horizon_m: Float[Array, " paths"]  # the end of the last hop
    end_m: Float[Array, " paths"]  # a scheduled stop, or the end of a lane that does not continue
    arrival_m: Float[Array, " paths"]
    slowdown_m: Float[Array, " paths"]  # the start of the most restrictive speed limit ahead
    slowdown_mps: Float[Array, " paths"]
    priority_lane: Int[Array, "paths 2"]  # the next lanes to which other traffic yields
    priority_start_m: Float[Array, "paths 2"]
    next_road_lane: Int[Array, " paths"]
    next_road_start_m: Float[Array, " paths"]
    left_path: Int[Array, " paths"]
    right_path: Int[Array, " paths"]
    best_offset: Int[Array, " paths"]  # changes (left is positive) to a lane of maximum `reach_m`
    reach_m: Float[Array, " paths"]  # how far the route can be followed without a lane change
    teleport_path: Int[Array, " paths"]  # on the route's next edge
    stop_index: Int[Array, " paths"]  # of the scheduled stop at `end_m` on this lane, or 0


class StopArrays(NamedTuple):
    """The scheduled stops. Row 0 means "none"."""

    next_path: Int[Array, " stops"]
    duration_s: Float[Array, " stops"]
    until_s: Float[Array, " stops"]
    is_parking: Bool[Array, " stops"]


class SpeedRule(enum.IntEnum):
    """How the speed at insertion is chosen."""

    EXACT = 0  # wait until `depart_speed_mps`, or the desired speed if that is lower, is safe
    AT_MOST = 1  # reduce it to a safe speed
    LANE_MEAN = 2  # as `AT_MOST`, starting from the mean speed on the lane


class TripArrays(NamedTuple):
    """The trips from which an episode samples, sorted by origin. Times start at 0."""

    origin_index: Int[Array, " trips"]
    departure_s: Float[Array, " trips"]
    # It takes place if a uniform sample is below probability * demand_scale - copy_index.
    probability: Float[Array, " trips"]
    copy_index: Int[Array, " trips"]
    type_index: Int[Array, " trips"]
    first_path: Int[Array, " trips"]  # the paths on which it may depart are consecutive
    path_count: Int[Array, " trips"]
    depart_position_m: Float[Array, " trips"]  # negative for a random position
    depart_speed_mps: Float[Array, " trips"]
    speed_rule: Int[Array, " trips"]


class OriginArrays(NamedTuple):
    """The insertion queues. Each is a range of `TripArrays`."""

    start_index: Int[Array, " origins"]
    end_index: Int[Array, " origins"]
    max_pending_count: Int[Array, " origins"]  # more than it can insert in one decision interval


class TypeArrays(NamedTuple):
    """The fields of `VehicleType`, for each type or for each vehicle slot."""

    length_m: Float[Array, " rows"]
    min_gap_m: Float[Array, " rows"]
    acceleration_mps2: Float[Array, " rows"]
    deceleration_mps2: Float[Array, " rows"]
    imperfection: Float[Array, " rows"]
    headway_s: Float[Array, " rows"]
    max_speed_mps: Float[Array, " rows"]
    desired_speed_mps: Float[Array, " rows"]
    speed_factor: Float[Array, " rows"]
    speed_deviation: Float[Array, " rows"]
    is_pedestrian: Bool[Array, " rows"]


class ProgramArrays(NamedTuple):
    """The programs of all traffic lights, starting with those of `Network.signals`."""

    colors: UInt8[Array, "programs intervals links"]
    duration_s: Float[Array, "programs intervals"]  # the minimum, if it is actuated
    max_extension_s: Float[Array, "programs intervals"]
    # Without actuated programs there are no detectors, and `step` is compiled without actuation.
    detector_lane: Int[Array, "programs detectors"]
    is_detector_active: Bool[Array, "programs intervals detectors"]
    successor: Int[Array, "programs intervals"]
    phase: Int[Array, "programs intervals"]  # as in `Signal.phase_by_interval`
    first_interval: Int[Array, " programs"]
    first_end_s: Float[Array, " programs"]


class Variation(NamedTuple):
    """How the episodes of a scenario differ, in addition to the randomness that SUMO has too.

    Attributes:
        departure_jitter_s: Each departure is shifted by up to this time, in either direction.
        min_demand_scale: Each episode multiplies the demand by a uniform sample from this value
            to `max_demand_scale`.
        max_demand_scale: See `min_demand_scale`.
        driver_spread: Each episode multiplies all drivers' acceleration, imperfection, minimum gap
            and speed factor by samples from 1 +- this value, and the headway by 1 to 1 + it.
    """

    departure_jitter_s: float = 0.0
    min_demand_scale: float = 1.0
    max_demand_scale: float = 1.0
    driver_spread: float = 0.0


class StaticSettings(NamedTuple):
    """What is compiled into `step`. Changing any field causes a recompilation."""

    slot_count: int  # the capacity for vehicles and pedestrians, with those about to depart
    step_ms: int
    timing: Timing
    faults: FaultConfig
    sensor_inputs: SensorInput
    network: Network | None  # None after padding, so that scenarios can share a batch

    @property
    def step_s(self) -> float:
        """The duration of a simulation step."""
        return self.step_ms / 1000

    @property
    def steps_per_decision(self) -> int:
        """The number of simulation steps in a decision interval."""
        return round(self.timing.decision_s / self.step_s)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScenarioArrays:
    """Everything that `reset` and `step` need. It is a pytree; pass it to `jit` as an argument."""

    lanes: LaneArrays
    cells: CellArrays
    conflicts: ConflictArrays
    paths: PathArrays
    stops: StopArrays
    trips: TripArrays
    origins: OriginArrays
    types: TypeArrays
    programs: ProgramArrays
    sensors: SensorArrays
    signals: SignalArrays
    call_zone_index: Int[Array, " calls"]  # `Network.call_detector_lanes`
    call_sensor_index: Int[Array, " calls"]
    signal_mask: Bool[Array, " signals"]  # false for padding
    zone_mask: Bool[Array, " zones"]
    variation: Variation
    begin_s: Float[Array, ""]
    duration_s: Float[Array, ""]  # of a recorded episode
    max_duration_s: Float[Array, ""]  # of an evaluated episode, as in `Scenario.max_end_ms`
    teleport_timeout_s: Float[Array, ""]
    departure_offset_s: Float[Array, ""]
    settings: StaticSettings = field(metadata={"static": True})
