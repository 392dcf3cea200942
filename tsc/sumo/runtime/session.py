"""Starts and stops one simulation, in this process (libsumo) or in a subprocess (traci)."""

import contextlib
import subprocess
import threading
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from tsc.sumo.runtime.heap import reserve_free_chunks
from tsc.sumo.runtime.installation import find_executable, import_backend

Sumo = Any  # the libsumo module or a traci connection, which have the same interface
# Indices into each tuple that `Sumo.lane.getLinks` returns.
LINK_TO_LANE, LINK_VIA_LANE, LINK_DIRECTION = 0, 4, 6

# These override scenario options that would ignore the seed, drop vehicles or change the outputs.
_FORCED_OPTIONS = {
    "random": "false",
    "max-depart-delay": -1,
    "human-readable-time": "false",
    "no-step-log": "true",
    "no-warnings": "false",
    "verbose": "false",
    "duration-log.statistics": "false",
    "xml-validation": "never",
    "xml-validation.routes": "never",
}
# The RESCO benchmark disables teleports, and inserts vehicles on the first lane at speed 0.
RESCO_INSERTION_OPTIONS = (("default.departlane", "first"), ("default.departspeed", "0"))
RESCO_OPTIONS = (("time-to-teleport", "-1"), *RESCO_INSERTION_OPTIONS)
_CONNECT_RETRY_COUNT = 30_000  # a large network can take minutes to load
_CONNECT_RETRY_INTERVAL_S = 0.02
SERVER_START_LOCK = threading.Lock()  # held while a TraCI server process is being started


@dataclass(frozen=True)
class LaunchConfig:
    """The settings with which SUMO starts a scenario."""

    sumocfg: Path
    backend: str = "libsumo"
    binary: str = "sumo"  # the TraCI server's executable
    scale: float | None = None  # SUMO's --scale; None uses the scenario's value
    overrides: tuple[tuple[str, str], ...] = ()  # take precedence over `options`
    options: tuple[tuple[str, str], ...] = ()  # staged from `sumocfg`, which SUMO never reads


@contextlib.contextmanager
def open_simulation(
    launch_config: LaunchConfig, seed: int, output_directory: Path, options: Mapping[str, object]
) -> Generator[Sumo]:
    """Yields a running simulation, and closes it on exit.

    Args:
        launch_config: The scenario and the back end.
        seed: SUMO's random seed.
        output_directory: Receives every output file. The files are complete only after the exit.
        options: SUMO options that take precedence over all others.
    """
    backend = import_backend(launch_config.backend)
    arguments = _build_arguments(launch_config, seed, output_directory, options)
    if launch_config.backend == "libsumo":
        try:
            with reserve_free_chunks():
                backend.start(["sumo", *arguments])
            yield backend
        finally:
            backend.close()
        return

    port = backend.getFreeSocketPort()
    command = [find_executable(launch_config.binary), *arguments, "--remote-port", str(port)]
    with SERVER_START_LOCK:
        server = subprocess.Popen([*command, "--start", "--quit-on-end"], stdout=subprocess.DEVNULL)
    with server:
        try:
            with contextlib.redirect_stdout(None):  # traci prints each retry
                connection = backend.connect(
                    port,
                    _CONNECT_RETRY_COUNT,
                    proc=server,
                    waitBetweenRetries=_CONNECT_RETRY_INTERVAL_S,
                )
            yield connection
            connection.close()
        finally:
            server.kill()


def bind_getters(sumo: Sumo, domain: str, names: Iterable[str]) -> Any:
    """Returns an object with the functions `names` of a domain of `sumo`, such as "lane".

    For libsumo, they are its extension module's functions. Their Python wrappers only forward the
    arguments, which takes about as long as a getter.
    """
    if not isinstance(sumo, ModuleType):
        return getattr(sumo, domain)
    extension = sumo.libsumo._libsumo
    return SimpleNamespace(**{name: getattr(extension, f"{domain}_{name}") for name in names})


def _build_arguments(
    launch_config: LaunchConfig, seed: int, output_directory: Path, options: Mapping[str, object]
) -> list[str]:
    """Returns SUMO's command-line arguments, without the executable."""
    # SUMO inserts the prefix between the directory and the base name of every output file. The
    # leading "../" components reach the root, so that every file goes to `output_directory`.
    prefix = f"{'../' * 64}{output_directory.absolute()}/"
    merged: dict = dict(launch_config.options) | {"seed": seed, "output-prefix": prefix}
    if "vtk-output" in merged:  # the only output that ignores the prefix
        merged["vtk-output"] = output_directory.absolute() / Path(merged["vtk-output"]).name
    if launch_config.scale is not None:
        merged["scale"] = launch_config.scale
    merged |= _FORCED_OPTIONS | dict(launch_config.overrides) | dict(options)
    if "load-state" in merged:
        # Under these options, SUMO records only the saved vehicles that had a tripinfo device.
        merged = {k: v for k, v in merged.items() if not k.startswith("device.tripinfo.")}
    return [f"--{name}={value}" for name, value in merged.items()]
