import gc
import signal
import time

import pytest

from launch.interrupts import SignalInterrupt, raise_on_signal


def test_signal_during_garbage_collection_callback_raises_interrupt():
    def send_signal(*_):
        gc.callbacks.remove(send_signal)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SignalInterrupt) as raised, raise_on_signal():
        gc.callbacks.append(send_signal)
        gc.collect()
        for _ in range(600):
            time.sleep(0.05)
    assert raised.value.signal_number == signal.SIGTERM


def test_interrupt_wrapped_in_library_error_is_raised_as_interrupt():
    with pytest.raises(SignalInterrupt), raise_on_signal():
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException as error:
            raise ImportError("initialization failed") from error
