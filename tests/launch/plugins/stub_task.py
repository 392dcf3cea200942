"""A task without a model, whose loss is the value that its plug-in returns."""

import contextlib
import textwrap
from pathlib import Path

from ml_collections import ConfigDict

from launch.plugins import load_plugins, load_stored_plugins
from launch.runs import run_files
from launch.task import RunGroup, Task
from tests.launch.runs.stub_trainer import StubTrainer

PLUGIN_SOURCE = """\
import constants

def create(step, heads=2, scale=1.0):
    return constants.BASE * heads * scale
"""
CONFIG_SOURCE = """\
import launch
from launch.task import get_task

def get_config():
    config = get_task("stub").create_default_config()
    config.kind = "net.py:create"
    {statement}
    return config

def get_sweep():
    return launch.Sweep({variants})
"""


def write_files(directory, files):
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(source))


def write_project(directory, statement="pass", variants=({},)):
    """Writes `config.py`, whose plug-in `net.py:create` returns 10 * heads * scale."""
    config = CONFIG_SOURCE.format(statement=statement, variants=variants)
    write_files(
        directory, {"config.py": config, "net.py": PLUGIN_SOURCE, "constants.py": "BASE = 10"}
    )


class PluginTask(Task):
    """`kind` is `built-in` or a plug-in that maps a step to a number. Step 0 is the trace."""

    name, summary, single_run_name = "stub", "a stub", "trained"
    supports_multiple_hosts, measure_structures = False, None
    execution_keys, input_keys, vmapped_keys = ("trackers",), (), ()
    plugin_keys, data_directories = ("kind", "extras"), ("episodes",)

    def __init__(self):
        self.default_settings = {"task": "stub", "seed": 0, "kind": "built-in"}
        self.default_settings |= {"extras": (), "trackers": (), "parent": ""}
        self.list_item_types = {"extras": str}
        self.parser_directories, self.metric_formats = {}, {}
        self.traced_kinds = []

    def create_default_config(self):
        return ConfigDict(self.default_settings | {"options": {}})

    def create_setting_effects(self, keys, read_state):
        return self

    def list_unread(self, config):
        return ()

    def normalize_values(self, config):
        return {}

    def digest_inputs(self, config, read_state):
        return {}

    def create_config_checker(self, read_state):
        return self.check_input_files

    def list_baseline_controllers(self, config):
        return ()

    def trace_shapes(self, config):
        self.traced_kinds.append(config.kind)
        float(self._load_function(config)(0))

    def open_experiment(self, runs):
        function = self._load_function(runs[0].config)
        trainer = StubTrainer(lambda step, weights: None, 2, 0)

        def train_round(states):
            state, _ = trainer.train_round(states)[0]
            return {0: (state, {"loss": function(int(state["step"]))})}

        return contextlib.nullcontext(RunGroup([trainer], train_round))

    def format_result(self, result):
        return f"losses: {result['losses']}"

    def load_model(self, path, name):
        return load_stored_plugins(path, ["kind"]).get(run_files.read_settings(path)["kind"])

    def _load_function(self, config):
        if config.parent:
            return self.load_model(Path(config.parent), "parent")
        return load_plugins(config).get(config.kind, lambda step: 1.0)
