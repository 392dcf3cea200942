"""Detects truncated XML outputs. SUMO reports no error when a write fails."""

import re
from pathlib import Path

from tsc.errors import SimulationError

_ROOT_END_TAG = re.compile(rb"\n</\w+>\s*$")  # SUMO indents every other end tag
_TAIL_BYTES = 100


def require_complete_xml(path: Path) -> Path:
    """Returns `path`, or raises SimulationError if the file lacks the end tag of its root."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        if not _ROOT_END_TAG.search(file.read()):
            raise SimulationError(f"SUMO's output {path} is truncated; check for a full disk")
    return path
