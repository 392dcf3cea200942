"""Computes an episode's trip statistics from SUMO's tripinfo and statistics outputs."""

from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from xml.etree import ElementTree

from tsc.data.episode_metrics import STUCK_THRESHOLD_S, TripStatistics
from tsc.sumo.outputs.validation import require_complete_xml
from tsc.sumo.runtime.session import Sumo

TRIPINFO_FILE = "tripinfo.xml"
STATISTICS_FILE = "statistics.xml"
SIGNAL_STATES_FILE = "signals.xml"
OUTPUT_FILES = (TRIPINFO_FILE, STATISTICS_FILE, SIGNAL_STATES_FILE)
TRIP_OUTPUT_OPTIONS = {
    "tripinfo-output": TRIPINFO_FILE,
    "tripinfo-output.write-unfinished": "true",
    "tripinfo-output.write-undeparted": "true",
    "device.tripinfo.probability": 1,
    "statistic-output": STATISTICS_FILE,
}
_JAM_TELEPORT_CAUSES = ("jam", "yield", "wrongLane")  # every cause except a collision


class FinalState(NamedTuple):
    """The arguments of `read_trip_statistics` that SUMO's output files do not contain."""

    stuck_count: int
    not_due_ids: set[str]
    triggered_flow_ids: frozenset[str]


def read_final_state(sumo: Sumo, triggered_flow_ids: frozenset[str]) -> FinalState:
    """Returns the state after the last step. Call it before the simulation closes."""
    vehicle, step_s = sumo.vehicle, sumo.simulation.getDeltaT()
    running_ids = vehicle.getIDList()
    idle_ids = set(vehicle.getLoadedIDList()).difference(
        running_ids, sumo.simulation.getPendingVehicles()
    )
    return FinalState(
        stuck_count=sum(vehicle.getWaitingTime(name) >= STUCK_THRESHOLD_S for name in running_ids),
        # A departure within the last step is due, although SUMO has not yet tried to insert it.
        not_due_ids={name for name in idle_ids if not 0 < vehicle.getDepartDelay(name) < step_s},
        triggered_flow_ids=triggered_flow_ids,
    )


def read_trip_statistics(
    output_directory: Path,
    stuck_count: int = 0,
    not_due_ids: Collection[str] = (),
    triggered_flow_ids: Collection[str] = (),
) -> TripStatistics:
    """Returns the statistics of a closed simulation that ran with TRIP_OUTPUT_OPTIONS.

    Args:
        output_directory: The directory of the simulation's output files.
        stuck_count: The number of vehicles that were halted for STUCK_THRESHOLD_S at the end.
        not_due_ids: Vehicles to exclude unless they departed. SUMO also records those that await
            a trigger, such as a passenger, with the absolute time as their `departDelay`.
        triggered_flow_ids: Flows whose `departDelay` SUMO counts from the simulation's begin time.
            The waiting time of each vehicle's first passenger replaces it.
    """
    delays_s, durations_s, stop_counts, pedestrian_waits_s = [], [], [], []
    arrived_count = 0
    tripinfo_path = require_complete_xml(output_directory / TRIPINFO_FILE)
    boarding_waits_s = _read_boarding_waits_s(tripinfo_path) if triggered_flow_ids else {}
    for _, trip in ElementTree.iterparse(tripinfo_path):
        if trip.tag == "tripinfo":
            fields = trip.attrib
            has_departed = float(fields["depart"]) >= 0
            vehicle_id, depart_delay_s = fields.get("id", ""), float(fields["departDelay"])
            if vehicle_id.rpartition(".")[0] in triggered_flow_ids:
                depart_delay_s = boarding_waits_s.get((vehicle_id, float(fields["depart"])), 0.0)
            if has_departed or vehicle_id not in not_due_ids:
                delays_s.append(float(fields["timeLoss"]) + depart_delay_s)
            if has_departed:
                durations_s.append(float(fields["duration"]))
                stop_counts.append(int(fields["waitingCount"]))
                arrived_count += float(fields["arrival"]) >= 0 and not fields.get("vaporized")
            trip.clear()
        elif trip.tag == "personinfo":
            walks = (walk for walk in trip.iterfind("walk") if float(walk.get("depart", -1)) >= 0)
            if waits_s := [max(float(walk.get("waitingTime", 0)), 0) for walk in walks]:
                pedestrian_waits_s.append(sum(waits_s))
            trip.clear()
    statistics = ElementTree.parse(require_complete_xml(output_directory / STATISTICS_FILE))
    totals = {element.tag: element.attrib for element in statistics.getroot()}
    return TripStatistics(
        delay_s=fmean(delays_s or [0]),
        travel_time_s=fmean(durations_s or [0]),
        stops=fmean(stop_counts or [0]),
        throughput=arrived_count,
        unfinished=len(durations_s) - arrived_count,
        never_inserted=len(delays_s) - len(durations_s),
        teleports=int(totals["teleports"]["total"]),
        collisions=int(totals["safety"]["collisions"]),
        stuck=stuck_count,
        jam_teleports=sum(int(totals["teleports"].get(cause, 0)) for cause in _JAM_TELEPORT_CAUSES),
        pedestrians=len(pedestrian_waits_s),
        pedestrian_wait_s=fmean(pedestrian_waits_s or [0]),
    )


def _read_boarding_waits_s(tripinfo_path: Path) -> dict[tuple[str, float], float]:
    """Returns the longest wait of a passenger or container, by vehicle ID and departure time."""
    waits_s: dict[tuple[str, float], float] = {}
    for _, stage in ElementTree.iterparse(tripinfo_path):
        if stage.tag in ("ride", "transport"):
            key = stage.get("vehicle", ""), float(stage.attrib["depart"])
            waits_s[key] = max(waits_s.get(key, 0.0), float(stage.attrib["waitingTime"]))
        stage.clear()
    return waits_s
