"""The interface between the generic packages of `launch` and a task.

A task is one library with its commands: signal control (`tsc`) or detection (`detect`). Only
`launch.tasks` imports the libraries. All other code reaches them through `get_task`.
"""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ml_collections import ConfigDict

# A training state, and the metrics of the round that produced it.
RoundOutput = tuple[Any, dict[str, float]]
# (run directory, task name) -> the state in the run's latest checkpoint
StateReader = Callable[[Path, str], dict]


class Run(NamedTuple):
    """A resolved config and the directory that stores its run."""

    config: ConfigDict
    workdir: Path


class Trainer(Protocol):
    """The task-specific parts of the training loop, for one run."""

    data_digest: str  # of the training data and initial weights, which must not change on resume
    step_unit: str  # the name of a step in progress messages, such as "epoch"
    round_end_steps: list[int]  # the step count at the end of each round
    json_files: dict[str, Any]  # by file name: metadata that loading a checkpoint requires
    progress_metrics: tuple[str, ...]  # the metrics to print after each round
    checkpoint_interval_s: float  # minimum time between checkpoints, except the last two

    def create_state(self) -> Any:
        """Returns the training state at step 0."""

    def collect_data(self, state: Any) -> dict[str, float]:
        """Adds the training data for the next round, and returns its metrics."""

    def validate_state(self, state: Any) -> dict[str, float]:
        """Returns the validation metrics that are due after a round."""

    def build_result(self, state: Any, history: list[dict], figure_directory: Path, /) -> dict:
        """Evaluates the final state, saves figures, and returns the contents of `result.json`."""


class RunGroup(NamedTuple):
    """Runs that have equal `round_end_steps` and train in one process."""

    trainers: Sequence[Trainer]
    # Trains one round. Input and output are keyed by index into `trainers`; any may be absent.
    train_round: Callable[[Mapping[int, Any]], Mapping[int, RoundOutput]]
    input_digests: Mapping[str, str] = {}  # by label, as in `launch.runs.provenance`


ExperimentOpener = Callable[[Sequence[Run]], AbstractContextManager[RunGroup]]


class SettingEffects(Protocol):
    """The conditions under which a task's settings affect a run."""

    def list_unread(self, config: ConfigDict) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yields prefixes of the keys that `config` never reads, each with the reason."""

    def normalize_values(self, config: ConfigDict) -> dict[str, Any]:
        """Returns replacement values by key, which are equal where the effects are equal."""


class MetricFormat(NamedTuple):
    """How tables print and rank a metric."""

    heading: str
    decimals: int
    higher_is_better: bool = False

    @property
    def lowercase_heading(self) -> str:
        return self.heading[0].lower() + self.heading[1:]


class Task(Protocol):
    """One row of `launch.tasks.TASKS`.

    Every command imports every task, so a task imports JAX and matplotlib only inside methods.
    """

    name: str  # the value of `config.task`, the subcommand, and the library's package
    summary: str  # the subcommand's line in `roadjax --help`
    default_settings: Mapping[str, Any]  # by dotted key
    list_item_types: Mapping[str, type]  # for the list settings whose default is empty
    execution_keys: Collection[str]  # settings that do not affect results
    input_keys: Sequence[str]  # settings that name input files
    plugin_keys: Sequence[str] = ()  # settings that may hold plug-in references, or tuples of them
    data_directories: Sequence[str] = ()  # of a run: the training data that its plug-ins produce
    vmapped_keys: Collection[str]  # settings that may differ in a group; if empty, no grouping
    parser_directories: Mapping[str, str]  # by label prefix: source that an input digest depends on
    supports_multiple_hosts: bool
    supports_model_files: bool  # whether `load_model` accepts a file
    metric_formats: Mapping[str, MetricFormat]  # metrics that rank variants; first is the default
    single_run_name: str  # the variant name in the report of a single run
    # Returns the size and latency of each untrained config. None if sweeps cannot use `timed`.
    measure_structures: Callable[[Mapping[str, ConfigDict]], dict] | None

    # Settings and commands

    def create_default_config(self) -> ConfigDict:
        """Returns a new config with every setting at its default."""

    def validate_config(self, config: ConfigDict) -> None:
        """Raises a `UserError` for a value that is out of range. It opens no file."""

    def create_setting_effects(
        self, keys: Collection[str], read_state: StateReader
    ) -> SettingEffects:
        """Returns effects that open a scenario or dataset only if one of `keys` depends on it."""

    def add_commands(self, subparsers: Any) -> None:
        """Adds the subcommands of `roadjax NAME`, using `launch.arguments`."""

    # Training

    def check_input_files(self, config: ConfigDict) -> None:
        """Raises a `UserError` for a missing or unusable input, before the slow imports."""

    def trace_shapes(self, config: ConfigDict) -> None:
        """Raises unless the model and one update of `config` trace under `jax.eval_shape`.

        It may load plug-ins and start a JAX backend, so a sweep calls it in a subprocess.
        """

    def configure_process(self) -> None:
        """Applies process-wide settings for training, before JAX starts its threads."""

    def open_experiment(self, runs: Sequence[Run]) -> AbstractContextManager[RunGroup]:
        """Loads the data and starts the workers for runs that differ only in `vmapped_keys`."""

    def format_result(self, result: dict) -> str:
        """Returns the tables for the contents of a `result.json`."""

    def load_model(self, path: Path, name: str) -> Any:
        """Returns the trained model at `path`. `name` labels it in tables and warnings."""

    # Provenance

    def digest_inputs(self, config: ConfigDict, read_state: StateReader) -> dict[str, str]:
        """Returns the digest of each existing input by label, without starting a JAX backend."""

    def recover_input_digests(self, workdir: Path) -> dict[str, str]:
        """Returns the digests that the other stored fields imply, for a run that recorded none."""

    # Sweeps

    def create_config_checker(self, read_state: StateReader) -> Callable[[ConfigDict], object]:
        """Returns a function that raises a `UserError` for a variant that cannot train."""

    def list_baseline_controllers(self, config: ConfigDict) -> Sequence[str]:
        """Returns the baselines that a run of `config` evaluates beside its trained model."""

    # Reports. The types are those of `launch.report`.

    def get_evaluation_conditions(self, run: Any) -> dict | None:
        """Returns the values that comparable runs have in common, or None if not evaluated."""

    def list_result_baselines(self, result: dict) -> Iterable[str]:
        """Returns the names of the baselines in the contents of a `result.json`."""

    def build_report_blocks(self, study: Any, variants: Mapping[str, Any]) -> Iterable[Any]:
        """Returns the tables and charts that compare `variants`."""

    def build_cost_tables(self, costs: dict) -> Iterable[Any]:
        """Returns the tables for the output of `measure_structures`."""


def get_tasks() -> Mapping[str, Task]:
    """Returns `launch.tasks.TASKS`, which is resolved by name because it is in a higher layer."""
    return pkgutil.resolve_name("launch.tasks:TASKS")


def get_task(name: str) -> Task:
    """Returns the task whose `config.task` is `name`."""
    return get_tasks()[name]
