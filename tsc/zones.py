"""The geometry of a detection zone and the channels of its feature vector.

Each incoming lane and each pedestrian crossing has one zone, which is divided into cells.
User-defined policies index `Sensors.zones()` with the channel constants, so their names are public.
"""

import numpy as np
from jaxtyping import Float

from tsc.network.road_network import Network

DETECTION_RANGE_M = 200.0  # upstream of the stop line
DOWNSTREAM_RANGE_M = 75.0
HALTING_SPEED_MPS = 0.1  # SUMO's threshold

# Distances to the stop line, which are negative downstream of it.
CELL_EDGES_M = np.array(
    [-DOWNSTREAM_RANGE_M, -25, 0, 10, 25, 45, 70, 100, 130, 165, DETECTION_RANGE_M]
)
CELL_COUNT = len(CELL_EDGES_M) - 1
ARRIVAL_BIN_EDGES_S = np.array([0.0, 3, 6, 10, 15, 20])

# One channel per cell, from downstream to upstream.
STANDING = slice(0, CELL_COUNT)  # halted vehicles
MOVING = slice(CELL_COUNT, 2 * CELL_COUNT)  # moving vehicles
SPEEDS = slice(2 * CELL_COUNT, 3 * CELL_COUNT)  # sum of speeds, in m/s
# Moving vehicles, binned by their time to the stop line.
ARRIVING = slice(SPEEDS.stop, SPEEDS.stop + len(ARRIVAL_BIN_EDGES_S) - 1)
LONGEST_WAIT = ARRIVING.stop  # maximum waiting time upstream of the stop line, in seconds
MISSING = LONGEST_WAIT + 1  # 1 if the detector has failed; all other channels are then 0
CHANNELS = MISSING + 1

AT_LINE = STANDING.start + CELL_EDGES_M.tolist().index(0)  # halted in the first upstream cell
QUEUED = slice(AT_LINE, STANDING.stop)  # halted in each upstream cell


def compute_cell_lengths_m(network: Network) -> Float[np.ndarray, "zones cells"]:
    """Returns the length of road in each cell, weighted by the segments' traffic fractions.

    A zone is truncated at an adjacent signal and at the boundary of the network.
    """
    lengths_m = np.zeros((len(network.incoming_lane_links), CELL_COUNT), np.float32)
    for segment in network.zones:
        edges_m = np.clip(CELL_EDGES_M, segment.start_m - segment.length_m, segment.start_m)
        lengths_m[segment.approach] += segment.share * np.diff(edges_m)
    return lengths_m
