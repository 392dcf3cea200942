"""Wall time, compile time and peak memory of entire processes, startup included."""

import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import loky
import psutil

ROADJAX = (sys.executable, "-m", "launch")
_ROOT = Path(__file__).parents[1]
_POLL_S, _POLLS_PER_SAMPLE = 0.02, 25
_COMPILE_TIME_PATTERN = re.compile(r"Finished XLA compilation of .* in ([\d.]+) sec")

Command = Sequence[object]


@dataclass(frozen=True)
class Measurement:
    """The time and memory of one set of concurrent commands."""

    seconds: float
    peak_gb: float  # resident memory, summed over the processes and all their children
    compile_s: float = 0.0  # in XLA or its cache, outside SUMO's workers
    reached_goal: bool = True  # false if it timed out or exited before its goal
    metrics: dict = field(default_factory=dict)  # the JSON that a script prints
    configuration: str = ""  # set when it was selected from several

    def select_timing(self, name: str = "seconds") -> Measurement:
        """Returns a copy whose `seconds` is the script's metric `name`, not the wall time."""
        compile_s = self.metrics.get("compile_s", self.compile_s)
        return replace(self, seconds=self.metrics[name], compile_s=compile_s)

    def divide_time(self, count: int) -> Measurement:
        """Returns a copy whose `seconds` is the time per item, for `count` items."""
        return replace(self, seconds=self.seconds / count)


def build_script_command(
    module: str, function: str, *arguments: object, python: Command = ()
) -> list:
    """Returns the command that runs `function` of a script, by `run_named_function`."""
    encoded = json.dumps(arguments, default=str)
    return [*(python or [sys.executable]), "-m", f"benchmarks.{module}", function, encoded]


def build_train_command(config: str, workdir: object, settings: dict) -> list:
    """Returns the `roadjax train` command, with `settings` as overrides by dotted key."""
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    return [*ROADJAX, "train", f"--config={config}", f"--workdir={workdir}", *flags]


def add_cache_directory(directory: Path, command: Command) -> list:
    """Returns `command` with `ROADJAX_CACHE` set to `directory`."""
    return ["env", f"ROADJAX_CACHE={directory}", *command]


def list_cores() -> list[int]:
    """Returns the cores that both sides of a comparison may use."""
    return sorted(os.sched_getaffinity(0))[: loky.cpu_count()]


def shard_across_cores[T](
    build_command: Callable[[Sequence[T]], Command], items: Sequence[T]
) -> list[Command]:
    """Returns one command per core, pinned to that core and given every n-th item."""
    cores = list_cores()[: len(items)]
    return [
        ["taskset", "--cpu-list", core, *build_command(items[index :: len(cores)])]
        for index, core in enumerate(cores)
    ]


def build_process_layouts[T](
    build_command: Callable[[Sequence[T]], Command], items: Sequence[T]
) -> dict[str, list[Command]]:
    """Returns the ways to process independent items on all cores, as concurrent commands."""
    layouts = {"one process": [build_command(items)]}
    if len(commands := shard_across_cores(build_command, items)) > 1:
        layouts["a process per core"] = commands
    return layouts


def _measure_resident_gb() -> float:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e9


def measure_commands(
    *commands: Command,
    expected_status: int = 0,
    has_reached_goal: Callable[[], bool] | None = None,
    timeout_s: float = math.inf,
) -> Measurement:
    """Starts the commands concurrently, and waits until they exit, reach the goal or time out.

    Args:
        commands: The argument list of each process.
        expected_status: The exit status of a successful command.
        has_reached_goal: Polled while the commands run. They are killed once it returns True.
        timeout_s: The time after which the commands are killed.

    Raises:
        RuntimeError: If a command exits with a status other than `expected_status`.
    """
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
        stdout_files = [stack.enter_context(tempfile.TemporaryFile("a+")) for _ in commands]
        environment = os.environ | {"JAX_LOG_COMPILES": "1", "PYTHONPATH": _build_python_path()}
        start, peak_gb, poll_count = time.perf_counter(), 0.0, 0
        processes = [
            subprocess.Popen(list(map(str, command)), stdout=file, stderr=log, env=environment)
            for command, file in zip(commands, stdout_files, strict=True)
        ]
        while running := [process for process in processes if process.poll() is None]:
            if (has_reached_goal and has_reached_goal()) or time.perf_counter() - start > timeout_s:
                break
            if (poll_count := poll_count + 1) % _POLLS_PER_SAMPLE == 5:
                peak_gb = max(peak_gb, _measure_resident_gb())
            time.sleep(_POLL_S)
        seconds = time.perf_counter() - start
        for process in running:
            process.kill()
            process.wait()
        for file in (log, *stdout_files):
            file.seek(0)
        outputs, errors = [file.read() for file in stdout_files], log.read()
    for process in processes:
        if process not in running and process.returncode != expected_status:
            raise RuntimeError(f"{process.args!r} failed:\n{errors[-4000:]}")
    metrics = _merge_metrics(outputs)
    compile_s = sum(map(float, _COMPILE_TIME_PATTERN.findall(errors)))
    reached_goal = has_reached_goal() if has_reached_goal else not running
    return Measurement(seconds, peak_gb, compile_s, reached_goal, metrics)


def _merge_metrics(outputs: Sequence[str]) -> dict:
    """Returns the maximum of each metric, since the slowest shard determines the total time."""
    last_lines = (output.rstrip().rpartition("\n")[2] for output in outputs)
    documents = [json.loads(line) for line in last_lines if line.startswith("{")]
    return {key: max(document[key] for document in documents) for key in ChainMap(*documents)}


def _build_python_path() -> str:
    return os.pathsep.join(filter(None, (str(_ROOT), os.environ.get("PYTHONPATH"))))
