import subprocess
from xml.etree import ElementTree

import pytest

import tsc
from tests.helpers import TIMING, build_config, write_paper_files
from tests.tsc.sumo.in_process import open_in_process_simulator
from tsc.data.episode_metrics import TripStatistics
from tsc.sumo.outputs.trips import read_trip_statistics
from tsc.sumo.runtime.installation import find_executable


def test_delay_counts_finished_unfinished_removed_and_never_inserted_vehicles(tmp_path):
    rows = [(0, 1, 100, 100, 20, 2, ""), (50, 2, -1, 60, 30, 1, "end")]
    rows += [(5, 0, 25, 20, 7, 0, "collision"), (-1, 40, -1, 0, 0, 0, "")]
    trip_template = (
        '<tripinfo depart="{}" departDelay="{}" arrival="{}" duration="{}" timeLoss="{}" '
        'waitingCount="{}" vaporized="{}"/>'
    )
    format_walk = '<walk depart="{}" waitingTime="{}"/>'.format
    person_stages = [
        format_walk(0, 4) + format_walk(9, 6),
        format_walk(3, 2),
        format_walk(-1, 0),
        "<ride/>",
    ]
    records = [trip_template.format(*row) for row in rows]
    records += [f"<personinfo>{stages}</personinfo>" for stages in person_stages]
    (tmp_path / "tripinfo.xml").write_text(f"<a>{''.join(records)}\n</a>")
    (tmp_path / "statistics.xml").write_text(
        '<a><teleports total="4" jam="3"/><safety collisions="1"/>\n</a>'
    )
    expected = TripStatistics(25, 60, 1, 1, 2, 1, 4, 1, 5, 3, 2, 6)
    assert read_trip_statistics(tmp_path, stuck_count=5) == expected
    (tmp_path / "tripinfo.xml").write_text(f"<a>{''.join(records)}")
    with pytest.raises(tsc.SimulationError, match="is truncated; check for a full disk"):
        read_trip_statistics(tmp_path)


def test_congested_delay_matches_totals_of_standalone_sumo(tmp_path):
    sumocfg = write_paper_files(tmp_path)
    flags = "--seed 2 --scale 16 --end 200 --tripinfo-output t.xml --statistic-output s.xml"
    command = [find_executable("sumo"), "-c", sumocfg, *flags.split(), "--precision", "4"]
    subprocess.run([*command, "--tripinfo-output.write-unfinished"], cwd=tmp_path, check=True)
    totals = {
        element.tag: element.attrib for element in ElementTree.parse(tmp_path / "s.xml").getroot()
    }
    vehicles = {name: int(count) for name, count in totals["vehicles"].items()}
    means = {name: float(value) for name, value in totals["vehicleTripStatistics"].items()}

    config = build_config(scenario=str(sumocfg), demand_scale=16.0, duration_s=200.0)
    with open_in_process_simulator(config) as simulator:
        [metrics] = simulator.measure_episodes(tsc.fixed(simulator.network, TIMING), [2])

    total_delay_s = means["timeLoss"] * vehicles["inserted"] + means["totalDepartDelay"]
    assert metrics.trips.delay_s == pytest.approx(total_delay_s / vehicles["loaded"], abs=0.01)
    assert metrics.trips.travel_time_s == pytest.approx(means["duration"], abs=0.01)
    assert metrics.trips.never_inserted == vehicles["waiting"] > 20
    assert metrics.trips.unfinished == vehicles["running"]
    assert metrics.trips.throughput == vehicles["inserted"] - vehicles["running"]
