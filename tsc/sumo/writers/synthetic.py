"""Writes a synthetic scenario. netconvert adds its lane connections and signal programs."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from tsc.scenarios.synthetic.demand import sample_routes
from tsc.scenarios.synthetic.network import (
    build_plain_network,
    sample_districts,
    sample_netconvert_options,
)
from tsc.scenarios.synthetic.phasing import add_split_phases
from tsc.scenarios.xml_files import write_sumocfg, write_xml
from tsc.sumo.writers.netconvert import run_netconvert

_TELEPORT_TIMEOUT_S = 240  # resolves gridlock, which yields no useful training data


def write_synthetic_scenario(directory: Path, seed: int, duration_s: float) -> Path:
    """Writes the network, the demand and a `.sumocfg`, and returns the path of the `.sumocfg`.

    Args:
        directory: The output directory, which is created if necessary.
        seed: Determines the contents of every file, together with `duration_s`.
        duration_s: The duration of the demand and of the simulation.
    """
    directory.mkdir(parents=True, exist_ok=True)
    # The `.sumocfg` contains these names, so they are part of the digest in stored datasets.
    network_path, routes_path = directory / "town.net.xml", directory / "town.rou.xml"
    rng = np.random.default_rng(seed)
    districts = sample_districts(rng)
    run_netconvert(network_path, build_plain_network(districts), sample_netconvert_options(rng))
    network = ElementTree.parse(network_path).getroot()
    add_split_phases(rng, network)
    write_xml(network_path, network)
    write_xml(routes_path, sample_routes(rng, districts, duration_s))
    options = {
        "net-file": network_path.name,
        "route-files": routes_path.name,
        "end": duration_s,
        "time-to-teleport": _TELEPORT_TIMEOUT_S,
        "ignore-route-errors": "true",  # netconvert omits the sharpest turns
    }
    return write_sumocfg(directory / "town.sumocfg", options)
