"""The interface of one tracker's module, and the names that identify a run in every tracker."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

DEFAULT_PROJECT = "roadjax"
WANDB_DIRECTORY = "wandb"  # the W&B client creates it in the run directory
RunStatus = Literal["FINISHED", "FAILED", "KILLED"]


class RunDescription(NamedTuple):
    """The data that creates a tracker run, or finds it again."""

    run_id: str  # equal in every process that trains the run
    name: str
    group: str | None  # shared by the seeds of a sweep's variant
    settings: dict[str, Any]  # by dotted key, with JSON's types
    workdir: Path


class TrackerRun(Protocol):
    """An open run of one tracker, which its module's `open_run(description)` returns."""

    def send_row(self, step: int, metrics: Mapping[str, float]) -> None:
        """Sends the metrics of `step`, unless the tracker has them. Steps must increase."""

    def send_summary(self, step: int, metrics: Mapping[str, float]) -> None:
        """Sends the metrics of the final evaluation, which followed `step`."""

    def close(self, status: RunStatus) -> None:
        """Flushes the run, and records how it ended."""


def fit_name(name: str, max_length: int, valid_name: str | None = None) -> str:
    """Returns `name` if it is valid and short enough, or else a substitute that ends in its CRC.

    Args:
        name: The original name.
        max_length: The limit in characters. A longer name loses its middle.
        valid_name: `name` with invalid characters replaced, if the tracker restricts them.
    """
    valid_name = name if valid_name is None else valid_name
    if valid_name == name and len(name) <= max_length:
        return name
    suffix = f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    if len(valid_name) + len(suffix) > max_length:
        half_length = (max_length - len(suffix) - 1) // 2
        valid_name = f"{valid_name[:half_length]}_{valid_name[-half_length:]}"
    return valid_name + suffix
