"""Timing functions for scripts that run in our environment or the peers'."""

import json
import sys
import time
from collections.abc import Callable


def measure_seconds(work: Callable[[], object]) -> float:
    """Returns the wall time of `work()`."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure_warm_seconds(work: Callable[[int], object], warmup_count: int, count: int) -> float:
    """Returns the time of `work(count)`, after an untimed `work(warmup_count)`."""
    work(warmup_count)
    return measure_seconds(lambda: work(count))


def run_named_function(functions: dict) -> None:
    """Calls the function that the command line names, with JSON arguments, and prints its dict."""
    print("\n" + json.dumps(functions[sys.argv[1]](*json.loads(sys.argv[2]))))
