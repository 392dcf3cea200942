"""Messages and progress bars on stderr. Progress bars appear only on a terminal."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence

from tqdm import tqdm

_MAX_LISTED_WARNINGS = 3


def silence_library_logs() -> None:
    """Disables the logs of orbax and TFDS, which report progress and repeat raised errors."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)


def escape_control_characters(text: str) -> str:
    """Returns `text` with control characters other than newline as backslash escapes."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def log_message(message: str) -> None:
    """Prints `message` on stderr, above any progress bar."""
    tqdm.write(escape_control_characters(message), file=sys.stderr)


def log_warnings(messages: Sequence[str], listing_command: str) -> None:
    """Prints the first three warnings, and the count of the rest, which `listing_command` lists."""
    for message in messages[:_MAX_LISTED_WARNINGS]:
        log_message(f"warning: {message}")
    if (omitted_count := len(messages) - _MAX_LISTED_WARNINGS) > 0:
        log_message(f"warning: and {omitted_count} more; `{listing_command}` lists them")


def track_progress(
    items: Iterable, total: int | None, label: str, completed_count: int = 0
) -> Iterable:
    """Returns `items` wrapped in a progress bar that counts from `completed_count` to `total`."""
    return tqdm(items, label, total, initial=completed_count, unit="", leave=False, disable=None)
