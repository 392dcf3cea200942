"""Counts the warnings in SUMO's error output, by kind."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

WARNING_PREFIX = "Warning: "
_PREFIXES = (WARNING_PREFIX, "Error: ")  # SUMO continues after some errors
_PARAMETER = re.compile(r"'[^']*'|-?\d+(?:\.\d+)?")  # a quoted ID or a number


class WarningGroup(NamedTuple):
    """Warnings that differ only in their IDs and numbers."""

    first_message: str
    message_count: int


class WarningLog:
    """Counts the warnings in `log_lines`, which are lines of SUMO's stderr."""

    def __init__(self, log_lines: Iterable[str] = ()) -> None:
        self._counts: Counter[str] = Counter()
        self._first_messages: dict[str, str] = {}
        for line in log_lines:
            if line.startswith(_PREFIXES):
                message = line.removeprefix(WARNING_PREFIX).strip()
                kind = _PARAMETER.sub("", message)
                self._counts[kind] += 1
                self._first_messages.setdefault(kind, message)

    def merge(self, other: Self) -> None:
        """Adds the warnings of `other` to this log."""
        self._counts += other._counts
        self._first_messages = other._first_messages | self._first_messages

    def drain(self) -> list[WarningGroup]:
        """Returns the groups, most frequent first, and empties the log."""
        counts = self._counts.most_common()
        groups = [WarningGroup(self._first_messages[kind], count) for kind, count in counts]
        self._counts, self._first_messages = Counter(), {}
        return groups
