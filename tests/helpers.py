"""Small scenarios and readers that several test files share."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import groupby, pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tensorboardX.proto.event_pb2 import Event

import tsc
from launch.cli.main import main
from tsc.network.programs import Program, SignalInterval
from tsc.network.road_network import Lane, Link, Network, Signal
from tsc.scenarios.paper_grid import PaperPlan
from tsc.sumo.runtime.installation import find_executable
from tsc.sumo.writers.paper_grid import write_paper_scenario

TIMING = tsc.Timing(decision_s=5.0, min_green_s=2.0)
ROADJAX = (sys.executable, "-m", "launch")
INTERRUPTIBLE = ("env", "--default-signal=INT", *ROADJAX)  # `pytest &` ignores Ctrl-C
TRAIN_DETECTOR = (
    *("train", "--config=detect/quickstart"),
    *("--config.train.epochs=12", "--config.data.size=96"),
)


def build_config(**settings):
    """Returns the default config with overrides; `a__b` is the key `a.b`."""
    config = tsc.default_config()
    config.sumo.workers = 1  # each worker imports SUMO, and JAX too for a learned controller
    config.update_from_flattened_dict({k.replace("__", "."): v for k, v in settings.items()})
    return config


def write_paper_files(directory):
    return write_paper_scenario(directory, PaperPlan(phase_s=15, yellow_s=3))


def build_signal(name, intervals, links=None):
    """Without `links`, each link gets separate lanes."""
    links = links or [(i, 2 * i, 2 * i + 1) for i in range(len(intervals[0][0]))]
    program = Program(
        name, tuple(SignalInterval(state, s, s, s) for state, s in intervals), 0.0, False
    )
    return Signal(program, tuple(Link(*link) for link in links))


def build_toy_network():
    """P links lane 0 to 2 and 3, and 1 to 3. Q has a phase from each of lanes 2, 3 and 4 to 5."""
    p = build_signal(
        "P", [("GGr", 10), ("yyr", 3), ("rrG", 4), ("rry", 3)], [(0, 0, 2), (1, 0, 3), (2, 1, 3)]
    )
    q = build_signal(
        "Q",
        [("Grr", 5), ("yrr", 3), ("rGr", 5), ("ryr", 3), ("rrG", 5), ("rry", 3)],
        [(0, 2, 5), (1, 3, 5), (2, 4, 5)],
    )
    return Network(tuple(Lane(f"lane{i}", 100.0, 10.0) for i in range(6)), (p, q))


def write_grid_scenario(
    directory, *flags, routes=None, options="<end value='300'/>", size=2, lanes=2
):
    """Writes a signalized grid with netgenerate, with a flow from each side."""
    directory.mkdir(parents=True, exist_ok=True)
    junctions = ",".join(f"{column}{row}" for column in "ABC"[:size] for row in range(size))
    grid = f"--grid --grid.number={size} --grid.length=150 --grid.attach-length=150"
    grid += f" -L {lanes} --tls.set={junctions}"
    command = [find_executable("netgenerate"), *grid.split(), *flags]
    subprocess.run([*command, "-o", "net.xml.gz"], cwd=directory, check=True, capture_output=True)
    pairs = [("left0", "right1"), ("right0", "left0"), ("bottom0", "top1"), ("top0", "bottom0")]
    flows = "".join(
        f'<flow id="{a}" fromJunction="{a}" toJunction="{b}" end="300" period="exp(0.15)"/>'
        for a, b in pairs
    )
    (directory / "rou.xml").write_text(f"<routes>{flows if routes is None else routes}</routes>")
    (directory / "grid.sumocfg").write_text(
        "<configuration><net-file value='net.xml.gz'/><route-files value='rou.xml'/>"
        f"<junction-taz value='true'/>{options}</configuration>"
    )
    return directory / "grid.sumocfg"


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_random_controller(network, timing=TIMING):
    def policy(observation):
        return np.random.default_rng(round(observation.time_s)).integers(network.phase_counts)

    return tsc.Controller("random", timing, policy)


def read_signal_states(path):
    """Returns each signal's state at every step, from SUMO's SaveTLSStates record."""
    states = defaultdict(list)
    for row in ElementTree.parse(path).getroot():
        states[row.get("id")].append(row.get("state"))
    return states


def list_color_changes(states):
    """Yields (color, duration in steps, next color) for each link of one signal."""
    for link in zip(*states, strict=True):
        runs = [(color, len(list(run))) for color, run in groupby(map(str.lower, link))]
        yield from (
            (color, steps, next_color) for (color, steps), (next_color, _) in pairwise(runs)
        )


def run_json(capsys, *arguments, status=0):
    """Runs a command in this process, and returns its JSON document and its stderr."""
    assert main([*map(str, arguments), "--json"]) == status
    stdout, stderr = capsys.readouterr()
    return json.loads(stdout) if stdout else None, stderr


def run_cli(*arguments, cwd="."):
    """Runs a command in this process, and returns its exit status and output."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        status = main([*map(str, arguments)])
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def run_cli_subprocess(*arguments, **options):
    """Runs a command in a subprocess, and returns its exit status and output."""
    command = [*ROADJAX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def read_tensorboard_scalars(workdir):
    """Returns TensorBoard's scalars by (step, tag). A later event file overrides an earlier one."""
    scalars = {}
    for path in sorted((workdir / "tensorboard").iterdir()):
        records = path.read_bytes()
        while len(records) >= (end := 16 + int.from_bytes(records[:8], "little")):
            event, records = Event.FromString(records[12 : end - 4]), records[end:]
            scalars |= {
                (event.step, value.tag): value.simple_value for value in event.summary.value
            }
    return scalars


def unpack_stored_archive(directory, archive="format_1"):
    """Unpacks small runs, a sweep, a replay dataset and a network that a release wrote."""
    shutil.unpack_archive(Path(__file__).with_name(f"{archive}.tar.xz"), directory)
    return directory
