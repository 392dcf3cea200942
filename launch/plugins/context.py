"""Passes a command's plug-in sources and trust to its jobs and subprocesses."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from launch.errors import REPORTED_ERRORS
from launch.plugins.loading import list_references
from launch.plugins.registry import pin_sources, read_sources
from launch.plugins.sources import Source
from launch.plugins.storage import allow_stored_code, is_stored_code_allowed
from launch.plugins.tracebacks import translate_error
from launch.progress import silence_library_logs
from roadjax_common.watchdog import start_parent_watchdog

# (function, config) -> function(config), which may be computed in another process
ConfigCaller = Callable[[Callable[[ConfigDict], Any], ConfigDict], Any]


class PluginContext(NamedTuple):
    """The state with which another process loads the same plug-ins as this one."""

    sources: Mapping[str, Source] = {}  # by origin
    is_trusted: bool = False

    @contextlib.contextmanager
    def activate(self) -> Generator[None]:
        with pin_sources(self.sources), allow_stored_code(self.is_trusted):
            yield


def capture_context(configs: Iterable[ConfigDict]) -> PluginContext:
    """Returns the current trust, and the sources of the plug-ins of `configs`."""
    references = (reference for config in configs for reference in list_references(config))
    return PluginContext(read_sources(references), is_stored_code_allowed())


@contextlib.contextmanager
def open_cpu_process() -> Generator[ConfigCaller]:
    """Yields a caller for code that may start a JAX backend, which would reserve the accelerators.

    One CPU-only subprocess starts at the first call, unless this process has a backend already.
    """
    xla_bridge = sys.modules.get("jax._src.xla_bridge")
    if xla_bridge and xla_bridge.backends_are_initialized():
        yield lambda function, config: function(config)
        return
    import loky

    executor = loky.ProcessPoolExecutor(
        1, initializer=_initialize_process, initargs=(os.getpid(),), env={"JAX_PLATFORMS": "cpu"}
    )

    def call_function(function: Callable, config: ConfigDict) -> Any:
        context = capture_context([config])
        return executor.submit(_call_in_context, context, function, config).result()

    try:
        yield call_function
    finally:
        executor.shutdown(kill_workers=True)


def _initialize_process(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    start_parent_watchdog(parent_pid)
    silence_library_logs()


def _call_in_context(context: PluginContext, function: Callable, config: ConfigDict) -> Any:
    with context.activate(), contextlib.redirect_stdout(sys.stderr):
        try:
            return function(config)
        except REPORTED_ERRORS as error:
            raise translate_error(error) from None
