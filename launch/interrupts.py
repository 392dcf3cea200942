"""Three ways to handle SIGINT and SIGTERM: raise an exception, defer, or exit immediately."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESEND_DELAY_S = 0.05
_DUPLICATE_SIGNAL_WINDOW_S = 2.0  # wrappers such as `timeout` deliver one signal twice


class SignalInterrupt(KeyboardInterrupt):
    """The process received SIGINT or SIGTERM."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextlib.contextmanager
def _install_handler(handler: Callable[[int, Any], None]) -> Generator[None]:
    """Skips a signal that is ignored, as SIGINT is in a shell's background job."""
    numbers = (number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN)
    previous_handlers = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextlib.contextmanager
def raise_on_signal() -> Generator[None]:
    """Raises `SignalInterrupt` on either signal, even if a library wraps or discards it."""
    received_signals: list[int] = []
    previous_hook = sys.unraisablehook

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        raise SignalInterrupt(signal_number)

    def resend_signal(unraisable: Any) -> None:
        """Python discards an exception raised in a finalizer or a garbage-collection callback."""
        if not isinstance(unraisable.exc_value, SignalInterrupt):
            return previous_hook(unraisable)
        arguments = threading.main_thread().ident, unraisable.exc_value.signal_number
        threading.Timer(_RESEND_DELAY_S, signal.pthread_kill, arguments).start()

    sys.unraisablehook = resend_signal
    try:
        with _install_handler(raise_interrupt):
            yield
    except Exception:
        if received_signals:  # a library converted the interrupt to another exception
            raise SignalInterrupt(received_signals[0]) from None
        raise
    finally:
        sys.unraisablehook = previous_hook


@contextlib.contextmanager
def defer_signals() -> Generator[list[int]]:
    """Yields a list that collects the numbers of received signals, for the caller to poll.

    A signal that arrives more than two seconds after the first raises `SignalInterrupt`.
    """
    received_signals: list[int] = []
    deadline_s = math.inf

    def record_signal(signal_number: int, _: object) -> None:
        nonlocal deadline_s
        if time.monotonic() > deadline_s:
            raise SignalInterrupt(signal_number)
        received_signals.append(signal_number)
        deadline_s = min(deadline_s, time.monotonic() + _DUPLICATE_SIGNAL_WINDOW_S)

    with _install_handler(record_signal):
        yield received_signals


@contextlib.contextmanager
def exit_on_signal(
    grace_period_s: float = 0.0, on_signal: Callable[[], None] = lambda: None
) -> Generator[None]:
    """Exits the process with status 128 + N on SIGINT or SIGTERM, without unwinding the stack.

    Python runs signal handlers only between bytecodes, so never while the main thread is blocked
    in a collective operation. A watcher thread therefore reads the wakeup file descriptor.

    Args:
        grace_period_s: Delay between the signal and the exit. The main thread is suspended.
        on_signal: Called in the watcher thread. The exit does not wait for it to return.
    """
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)

    def watch_signals() -> None:
        while received := os.read(read_fd, 1):
            if (signal_number := received[0]) in _SIGNALS:
                timer = threading.Timer(grace_period_s, _exit_process, [signal_number])
                timer.start()
                try:
                    on_signal()
                finally:
                    timer.join()

    def suspend_main_thread(signal_number: int, _: object) -> None:
        os.write(write_fd, bytes([signal_number]))  # an event loop may have replaced the wakeup fd
        watcher.join()

    watcher = threading.Thread(target=watch_signals, daemon=True)
    watcher.start()
    previous_fd = signal.set_wakeup_fd(write_fd)
    try:
        with _install_handler(suspend_main_thread):
            yield
    finally:
        signal.set_wakeup_fd(previous_fd)
        os.close(write_fd)
        watcher.join()
        os.close(read_fd)


def _exit_process(signal_number: int) -> None:
    name = signal.Signals(signal_number).name
    try:  # the suspended main thread may hold the lock of sys.stderr
        os.write(2, f"roadjax: stopped by {name}; the same command resumes\n".encode())
    finally:
        os._exit(128 + signal_number)
