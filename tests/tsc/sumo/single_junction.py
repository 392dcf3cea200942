"""A scenario with one signalized junction, and an in-process episode on it."""

import functools
import tempfile
from pathlib import Path

import tsc
from tests.helpers import TIMING, write_grid_scenario
from tsc.sumo import rollouts
from tsc.sumo.loading.scenario import load_scenario
from tsc.sumo.runtime.session import LaunchConfig

EAST = 'from="left0A0" to="A0right0"'
NORTH = 'from="bottom0A0" to="A0top0"'
FLOWS = f'<flow id="e" end="60" period="6" {EAST}/><flow id="n" end="60" period="12" {NORTH}/>'


@functools.cache
def generate_network():
    with tempfile.TemporaryDirectory() as directory:
        return (
            write_grid_scenario(Path(directory), size=1, lanes=1)
            .with_name("net.xml.gz")
            .read_bytes()
        )


def write_scenario(directory, routes=FLOWS, options="<end value='200'/>", additional=None):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "net.xml.gz").write_bytes(generate_network())
    (directory / "rou.xml").write_text(f"<routes>{routes}</routes>")
    if additional is not None:
        (directory / "add.xml").write_text(f"<additional>{additional}</additional>")
        options += "<additional-files value='add.xml'/>"
    inputs = "<net-file value='net.xml.gz'/><route-files value='rou.xml'/>"
    (directory / "x.sumocfg").write_text(f"<configuration>{inputs}{options}</configuration>")
    return directory / "x.sumocfg"


def load_in_process(sumocfg):
    with tempfile.TemporaryDirectory() as scratch_directory:
        return load_scenario(LaunchConfig(sumocfg), 1.0, 0.0, Path(scratch_directory))


def measure_trips(sumocfg, duration_s=0.0, output_directory=None, backend="libsumo"):
    """Runs seed 0 under the scenario's program, without the cost of starting a worker."""
    with (
        tempfile.TemporaryDirectory() as staging_directory,
        tempfile.TemporaryDirectory() as scratch_directory,
    ):
        scenario = load_scenario(
            LaunchConfig(sumocfg, backend), 1.0, duration_s, Path(staging_directory)
        )
        controller = tsc.fixed(scenario.network, TIMING)
        return rollouts.measure_episode(
            scenario, controller, output_directory, 0, Path(scratch_directory)
        ).trips
