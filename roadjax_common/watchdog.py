"""Terminates a child process when its parent exits, even by SIGKILL."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

import psutil

_POLL_INTERVAL_S = 0.2


def start_parent_watchdog(
    parent_pid: int, cleanup: Callable[[], object] | None = None, child_pid: int | None = None
) -> None:
    """Starts a daemon thread that exits this process with status 1 once a parent has exited.

    Args:
        parent_pid: The process to monitor.
        cleanup: Called before the exit.
        child_pid: The direct child of `parent_pid` from which this process descends. By default,
            this process.
    """

    def monitor_parent() -> None:
        try:
            with contextlib.suppress(psutil.NoSuchProcess):
                child = psutil.Process(child_pid)
                while child.ppid() == parent_pid:
                    time.sleep(_POLL_INTERVAL_S)
            if cleanup:
                cleanup()
        finally:
            os._exit(1)

    threading.Thread(target=monitor_parent, daemon=True).start()
