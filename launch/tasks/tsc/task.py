"""Traffic-signal control as a `launch.task.Task`, whose docstrings describe each member."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from launch.task import Run, RunGroup, SettingEffects, StateReader, Task
from launch.tasks.tsc.formats import (
    LEARNED_KEY,
    REPORT_METRICS,
    ROUNDS_DIRECTORY,
    SYNTHETIC_DIRECTORY,
)
from roadjax_common.settings import flatten_settings
from tsc.config import VMAPPED_KEYS, default_config
from tsc.config_validation import validate_config, validate_names


class SignalControlTask(Task):
    """Dispatches to the modules of this package, importing each on first use."""

    def __init__(self) -> None:
        self.name = "tsc"
        self.summary = "traffic-signal control: inspect, collect, evaluate, play"
        self.default_settings = flatten_settings(default_config())
        self.list_item_types = {"evaluation.demand_scales": float, "trackers": str}
        self.execution_keys = {"sumo.workers", "sumo.backend", "trackers"}
        self.input_keys = (
            *("scenario", "replay.path", "replay.controller"),
            *("model.weights", "evaluation.baselines", "policy.controller"),
        )
        self.plugin_keys = (
            *("model.kind", "model.observation", "cost.kind", "algorithm"),
            *("policy.controller", "policy.rules", "replay.controller", "evaluation.baselines"),
        )
        self.data_directories = (ROUNDS_DIRECTORY, SYNTHETIC_DIRECTORY)
        self.vmapped_keys = VMAPPED_KEYS
        self.parser_directories = {}  # no digest depends on how its input is parsed
        self.supports_multiple_hosts = False
        self.supports_model_files = False
        self.metric_formats = REPORT_METRICS
        self.single_run_name = LEARNED_KEY
        self.measure_structures = None

    def create_default_config(self) -> ConfigDict:
        return default_config()

    def validate_config(self, config: ConfigDict) -> None:
        validate_names(config)
        validate_config(config)

    def create_setting_effects(
        self, keys: Collection[str], read_state: StateReader
    ) -> SettingEffects:
        from launch.tasks.tsc.setting_effects import SignalSettingEffects

        return SignalSettingEffects(keys)

    def add_commands(self, subparsers: Any) -> None:
        from launch.tasks.tsc.commands.arguments import add_commands

        add_commands(subparsers)

    def check_input_files(self, config: ConfigDict) -> None:
        from launch.tasks.tsc.checks import check_config

        check_config(config)

    def trace_shapes(self, config: ConfigDict) -> None:
        from launch.tasks.tsc.tracing import trace_run

        trace_run(config)

    def configure_process(self) -> None:
        """NFQI uses the default process settings."""

    def open_experiment(self, runs: Sequence[Run]) -> AbstractContextManager[RunGroup]:
        if runs[0].config.policy.controller:
            from launch.tasks.tsc.policy_runs import open_policy_runs

            return open_policy_runs(runs)
        from launch.tasks.tsc.training import open_experiment

        return open_experiment(runs)

    def format_result(self, result: dict) -> str:
        from launch.tasks.tsc.commands.tables import format_comparison

        return format_comparison(result) if result["controllers"] else ""

    def load_model(self, path: Path, name: str) -> Any:
        from launch.tasks.tsc.controllers.stored_runs import load_controller

        return load_controller(path, name)

    def digest_inputs(self, config: ConfigDict, read_state: StateReader) -> dict[str, str]:
        from launch.tasks.tsc.inputs import digest_inputs

        return digest_inputs(config, read_state)

    def recover_input_digests(self, workdir: Path) -> dict[str, str]:
        from launch.tasks.tsc.inputs import recover_input_digests

        return recover_input_digests(workdir)

    def create_config_checker(self, read_state: StateReader) -> Callable[[ConfigDict], object]:
        return self.check_input_files

    def list_baseline_controllers(self, config: ConfigDict) -> Sequence[str]:
        return config.evaluation.baselines

    def get_evaluation_conditions(self, run: Any) -> dict | None:
        from launch.tasks.tsc.report.blocks import get_evaluation_conditions

        return get_evaluation_conditions(run)

    def list_result_baselines(self, result: dict) -> Iterable[str]:
        from launch.tasks.tsc.report.blocks import list_result_baselines

        return list_result_baselines(result)

    def build_report_blocks(self, study: Any, variants: Mapping[str, Any]) -> Iterable[Any]:
        from launch.tasks.tsc.report.blocks import build_report_blocks

        return build_report_blocks(study, variants)

    def build_cost_tables(self, costs: dict) -> Iterable[Any]:
        return ()
