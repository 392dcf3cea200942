"""Writes the paper's grid as a SUMO scenario."""

from pathlib import Path

from tsc.scenarios.paper_grid import (
    EPISODE_DURATION_S,
    VEHICLES_PER_S,
    PaperPlan,
    build_plain_network,
    build_routes,
)
from tsc.scenarios.xml_files import write_sumocfg, write_xml
from tsc.sumo.writers.netconvert import run_netconvert


def write_paper_scenario(directory: Path, plan: PaperPlan, demand_scale: float = 1.0) -> Path:
    """Writes the network, the demand and a `.sumocfg`, and returns the path of the `.sumocfg`.

    Args:
        directory: The output directory, which is created if necessary.
        plan: The timing of every signal's program.
        demand_scale: Multiplies the arrival rate. SUMO's --scale is not equivalent, because it
            does not scale the first headway of each flow.
    """
    directory.mkdir(parents=True, exist_ok=True)
    network_path, routes_path = directory / "paper.net.xml", directory / "paper.rou.xml"
    run_netconvert(network_path, build_plain_network(plan), {"no-turnarounds": True})
    write_xml(routes_path, build_routes(VEHICLES_PER_S * demand_scale))
    options = {
        "net-file": network_path.name,
        "route-files": routes_path.name,
        "begin": 0,
        "end": EPISODE_DURATION_S,
        "collision.check-junctions": "true",
    }
    return write_sumocfg(directory / "paper.sumocfg", options)
