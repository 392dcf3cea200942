"""Locates SUMO's executables and Python bindings, and translates their failures into errors."""

import contextlib
import io
import os
import shutil
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

from tsc.errors import InputError, SumoMissingError
from tsc.sumo.runtime.warning_log import WARNING_PREFIX

SYSTEM_LIBRARIES = "libgl1 libx11-6 libxext6 libxrender1 libexpat1 libatomic1"
_MISSING_LIBRARY_MESSAGE = "cannot open shared object file"
# These environment variables make libsumo open a GUI, or substitute another back end for traci.
_IGNORED_VARIABLES = ("LIBSUMO_GUI", "LIBSUMO_AS_TRACI", "LIBTRACI_AS_TRACI")


def import_backend(backend: str) -> ModuleType:
    """Returns the module "libsumo" or "traci", or raises SumoMissingError."""
    for name in _IGNORED_VARIABLES:
        os.environ.pop(name, None)
    with _translate_import_errors():
        if backend == "libsumo":
            import libsumo

            return libsumo
        import traci

        return traci


def find_executable(name: str) -> str:
    """Returns the path of an executable, or raises InputError if there is none.

    Args:
        name: The name of an executable of the pinned SUMO, such as `sumo-gui`, or any path.
    """
    if Path(name).name == name:
        with _translate_import_errors():
            import sumo
        name = str(Path(sumo.SUMO_HOME, "bin", name))
    if not shutil.which(name):
        raise InputError(f"{name} is not an executable; give sumo, sumo-gui or the path of one")
    return name


def parse_error_log(log: str) -> InputError | None:
    """Returns the error that SUMO or the dynamic loader wrote to stderr, or None."""
    lines = [line for line in log.splitlines() if not line.startswith(WARNING_PREFIX)]
    for line in lines:
        if _MISSING_LIBRARY_MESSAGE in line:
            return _create_missing_error(line.partition("libraries: ")[2] or line)
        if "unable to open display" in line:
            return InputError("sumo-gui found no display; run it on a desktop, or use sumo")
    messages = "\n".join(lines).split("Quitting")[0].split("Error: ")[1:]
    if not messages:
        return None
    # The first message gives the cause, and the last often gives the file.
    message = " ".join(dict.fromkeys([messages[0], messages[-1]]))
    return InputError(f"SUMO stopped: {' '.join(message.split())}")


def _create_missing_error(reason: str) -> SumoMissingError:
    if _MISSING_LIBRARY_MESSAGE in reason:
        return SumoMissingError(
            f"SUMO lacks a system library ({reason}); on Debian or Ubuntu run: "
            f"sudo apt-get install -y {SYSTEM_LIBRARIES}"
        )
    return SumoMissingError(
        f"SUMO is not installed ({reason}); reinstall roadjax with its dependencies"
    )


@contextlib.contextmanager
def _translate_import_errors() -> Generator[None]:
    try:
        # libsumo prints a warning about pyarrow, which the workers never import.
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except ImportError as error:
        raise _create_missing_error(str(error)) from None
