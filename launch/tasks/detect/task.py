"""Object detection as a `launch.task.Task`, whose docstrings describe each member."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from detect.config import default_config, validate_config
from launch.performance import reuse_freed_memory
from launch.plugins import list_references
from launch.task import Run, RunGroup, SettingEffects, StateReader, Task
from launch.tasks.detect import inputs
from launch.tasks.detect.metrics import REPORT_METRICS
from roadjax_common.settings import flatten_settings


class DetectionTask(Task):
    """Dispatches to the modules of this package, importing each on first use."""

    def __init__(self) -> None:
        self.name = "detect"
        self.summary = "detection: inspect, summary, evaluate, predict, export"
        self.default_settings = flatten_settings(default_config())
        self.list_item_types = {
            "trackers": str,
            "data.classes": str,
            "events.classes": str,
            "model.attention_at": int,
            "model.attention_per_layer": str,
        }
        self.execution_keys = {"data.memory_gb", "trackers"}
        self.input_keys = inputs.INPUT_KEYS
        self.plugin_keys = ("model.attention_form", "model.attention_per_layer", "loss.box_form")
        self.vmapped_keys = ()  # one detector uses all of its devices
        self.parser_directories = inputs.PARSER_DIRECTORIES
        self.supports_multiple_hosts = True
        self.supports_model_files = True
        self.metric_formats = REPORT_METRICS
        self.single_run_name = "trained"
        self.measure_structures = _measure_structures

    def create_default_config(self) -> ConfigDict:
        return default_config()

    def validate_config(self, config: ConfigDict) -> None:
        validate_config(config)

    def create_setting_effects(
        self, keys: Collection[str], read_state: StateReader
    ) -> SettingEffects:
        from launch.tasks.detect.setting_effects import DetectionSettingEffects

        return DetectionSettingEffects(keys, read_state)

    def add_commands(self, subparsers: Any) -> None:
        from launch.tasks.detect.commands.arguments import add_commands

        add_commands(subparsers)

    def check_input_files(self, config: ConfigDict) -> None:
        from launch.tasks.detect.commands.handlers import check_input_files

        check_input_files(config)

    def configure_process(self) -> None:
        reuse_freed_memory()

    def open_experiment(self, runs: Sequence[Run]) -> AbstractContextManager[RunGroup]:
        from launch.tasks.detect.training import open_experiment

        return open_experiment(runs)

    def format_result(self, result: dict) -> str:
        from launch.tasks.detect.commands.tables import format_scores

        return format_scores(result)

    def load_model(self, path: Path, name: str) -> Any:
        from launch.tasks.detect.models import load_detector

        return load_detector(path, default_config())

    def digest_inputs(self, config: ConfigDict, read_state: StateReader) -> dict[str, str]:
        return inputs.digest_inputs(config, read_state)

    def recover_input_digests(self, workdir: Path) -> dict[str, str]:
        return inputs.recover_input_digests(workdir)

    def create_config_checker(self, read_state: StateReader) -> Callable[[ConfigDict], object]:
        from launch.tasks.detect.checks import create_config_checker

        return create_config_checker(read_state)

    def trace_shapes(self, config: ConfigDict) -> None:
        # Validation suffices for built-in parts, unless the width may differ from the weights'.
        if list_references(config) or (config.model.weights and config.model.width):
            from launch.tasks.detect.checks import trace_config

            trace_config(config)

    def list_baseline_controllers(self, config: ConfigDict) -> Sequence[str]:
        return ()

    def get_evaluation_conditions(self, run: Any) -> dict | None:
        from launch.tasks.detect.report import get_evaluation_conditions

        return get_evaluation_conditions(run)

    def list_result_baselines(self, result: dict) -> Iterable[str]:
        return ()

    def build_report_blocks(self, study: Any, variants: Mapping[str, Any]) -> Iterable[Any]:
        from launch.tasks.detect.report import build_report_blocks

        return build_report_blocks(study, variants)

    def build_cost_tables(self, costs: dict) -> Iterable[Any]:
        from launch.tasks.detect.report import build_cost_tables

        return build_cost_tables(costs)


def _measure_structures(configs: Mapping[str, ConfigDict]) -> dict:
    reuse_freed_memory()  # before the import below loads JAX
    from launch.tasks.detect.costs import measure_structures

    return measure_structures(configs)
