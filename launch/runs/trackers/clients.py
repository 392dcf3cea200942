"""Imports the trackers' optional clients with their telemetry disabled, and checks them."""

import importlib
import importlib.util
import os
from collections.abc import Iterable
from types import ModuleType

from launch.errors import UsageError
from launch.task import Run

TRACKER_NAMES = ("wandb", "mlflow")  # each is also the name of an extra and of a Python package
# The clients read these variables when they are imported.
_REQUIRED_ENVIRONMENT = {
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # MLflow's defaults would block training for minutes when its server is unreachable.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def import_tracker(name: str) -> ModuleType:
    """Returns the module that defines `check_access` and `open_run` for the tracker `name`."""
    os.environ.update(_REQUIRED_ENVIRONMENT)
    for variable, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    return importlib.import_module(f"launch.runs.trackers.{name}_tracker")


def require_installed_trackers(names: Iterable[str]) -> None:
    """Raises `UsageError` for an unknown name or a missing extra. It imports no client."""
    for name in names:
        if name not in TRACKER_NAMES:
            raise UsageError(f"trackers has {name!r}, but must have {' or '.join(TRACKER_NAMES)}")
        # A `wandb` output directory on sys.path is a namespace package, which has no origin.
        if not ((spec := importlib.util.find_spec(name)) and spec.origin):
            raise UsageError(
                f"trackers has {name}, which is not installed; install the extra roadjax[{name}]"
            )


def check_trackers(runs: Iterable[Run]) -> None:
    """Raises `UsageError` unless every tracker of `runs` is installed and accessible."""
    names = dict.fromkeys(name for run in runs for name in run.config.trackers)
    require_installed_trackers(names)
    for name in names:
        try:
            import_tracker(name).check_access()
        except UsageError:
            raise
        except Exception as error:  # each client raises its own types, and its dependencies'
            raise UsageError(
                f"the tracker {name} cannot start ({describe_error(error)}); check the "
                f"{name.upper()}_* environment variables, or remove it from trackers"
            ) from None


def describe_error(error: Exception) -> str:
    """Returns the type and message of a client's exception, as one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())
