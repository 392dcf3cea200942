"""Reads the lane shapes and stop-line positions of a scenario, for maps and videos."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tsc.sumo.loading.scenario import Scenario
from tsc.sumo.runtime.session import open_simulation

Points = Float[np.ndarray, "_points 2"]  # x and y in meters
_MARKER_OFFSET_M = 4.0


class NetworkGeometry(NamedTuple):
    """The geometry of every lane and signal, whether it is controlled or not."""

    lane_shapes: dict[str, Points]  # by lane ID
    link_markers: dict[str, dict[int, Points]]  # by signal ID and link index; one per connection


def read_geometry(scenario: Scenario, scratch_directory: Path) -> NetworkGeometry:
    """Returns the scenario's geometry. It starts SUMO, so run it as a job of a `WorkerPool`."""
    with open_simulation(scenario.launch_config, 0, scratch_directory, {}) as sumo:
        shapes = {name: np.array(sumo.lane.getShape(name)) for name in sumo.lane.getIDList()}
        link_markers = {
            signal_id: {
                index: np.array([_locate_marker(shapes[via or to]) for _, to, via in connections])
                for index, connections in enumerate(sumo.trafficlight.getControlledLinks(signal_id))
                if connections
            }
            for signal_id in sumo.trafficlight.getIDList()
        }
    return NetworkGeometry(shapes, link_markers)


def _locate_marker(link_shape: Points) -> Float[np.ndarray, " 2"]:
    """Returns a point past the stop line, so that the markers of one lane's links are distinct."""
    chord = link_shape[-1] - link_shape[0]
    return link_shape[0] + chord * min(0.5, _MARKER_OFFSET_M / max(float(np.hypot(*chord)), 1e-6))
