"""The data and the peers' environment that the benchmarks need."""

import os
import shutil
import subprocess
import sys
import venv
import zlib
from pathlib import Path

import platformdirs

from benchmarks.processes import build_script_command

_REQUIREMENTS = Path(__file__).with_name("peers") / "requirements.txt"
_NETWORK_ISOLATION_PREFIX = ("unshare", "--map-root-user", "--net")


def get_data_path(name: str) -> Path:
    """Returns the absolute path of `name` under `$ROADJAX_DATA`."""
    if "ROADJAX_DATA" not in os.environ:
        raise SystemExit("set ROADJAX_DATA to the directory of networks, images and weights")
    return Path(os.environ["ROADJAX_DATA"], name).absolute()


def build_peer_command(module: str, function: str, *arguments: object) -> list:
    """Returns the command that calls `function` of `peers/<module>.py` with the peers' Python."""
    return build_script_command(
        f"peers.{module}", function, *arguments, python=_prepare_peer_interpreter()
    )


def _prepare_peer_interpreter() -> tuple:
    """Returns the command prefix of the peers' Python, which it installs if necessary.

    YOLOv5 probes the internet, so the prefix disables networking where the system allows that.
    """
    python = os.environ.get("ROADJAX_PEER_PYTHON") or _install_peers()
    can_isolate = (
        shutil.which("unshare")
        and not subprocess.run([*_NETWORK_ISOLATION_PREFIX, "true"], capture_output=True).returncode
    )
    variables = ("YOLO_OFFLINE=true", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1")
    return (*(_NETWORK_ISOLATION_PREFIX if can_isolate else ()), "env", *variables, python)


def _install_peers() -> Path:
    version = zlib.crc32(_REQUIREMENTS.read_bytes() + sys.version.encode())
    directory = platformdirs.user_cache_path("roadjax") / f"peers-{version:08x}"
    python, completion_marker = directory / "bin/python", directory / "complete"
    if not completion_marker.exists():
        print(f"installing the peers in {directory}", file=sys.stderr)
        venv.create(directory, clear=True, with_pip=True)
        for arguments in (
            ("install", "-r", _REQUIREMENTS),
            ("uninstall", "-y", "openvino-telemetry"),
        ):
            subprocess.run([python, "-m", "pip", "-q", *arguments], stdout=sys.stderr, check=True)
        completion_marker.touch()
    return python
