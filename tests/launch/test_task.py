"""The rows of `TASKS`, and a third task that only the table refers to."""

import contextlib
import subprocess
import sys

import pytest
from ml_collections import ConfigDict

import launch
from launch.runs import checkpoints
from launch.task import RunGroup, Task
from launch.tasks import TASKS
from tests.helpers import run_cli
from tests.launch.runs.stub_trainer import StubTrainer

STUB_CONFIG = """from ml_collections import ConfigDict
get_config = lambda: ConfigDict({"task": "stub"})
"""


class StubTask(Task):
    """Implements what `roadjax train` and `launch.load` call."""

    name, summary, supports_multiple_hosts, execution_keys = "stub", "a stub", False, ()

    def __init__(self):
        self.default_settings = {"task": "stub", "step_count": 1, "trackers": ()}
        self.metric_formats = {}

    def create_default_config(self):
        return ConfigDict(self.default_settings)

    def create_setting_effects(self, keys, read_state):
        return self

    def list_unread(self, config):
        return ()

    def open_experiment(self, runs):
        trainer = StubTrainer(lambda step, weights: None, runs[0].config.step_count, 0)
        return contextlib.nullcontext(RunGroup([trainer], trainer.train_round))

    def format_result(self, result):
        return f"losses: {result['losses']}"

    def load_model(self, path, name):
        return checkpoints.load_trained_state(path, self.name)


def test_new_task_trains_and_loads_after_one_table_entry(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "stub", StubTask())
    (tmp_path / "stub.py").write_text(STUB_CONFIG)
    flags = "--config=stub.py", "--workdir=run", "--config.step_count=2"
    process = run_cli("train", *flags, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (0, "losses: [1.0, 0.5]\n\nRun: run\n")
    assert launch.load(tmp_path / "run")["step"] == 2


@pytest.mark.parametrize("name", TASKS)
def test_task_declares_only_existing_settings(name):
    task = TASKS[name]
    defaults = task.default_settings
    assert task.name == defaults["task"] == name
    keys = {*task.execution_keys, *task.input_keys, *task.plugin_keys, *task.vmapped_keys}
    assert keys <= defaults.keys()
    assert task.list_item_types.keys() == {key for key, value in defaults.items() if value == ()}


def test_building_the_parser_imports_no_slow_package():
    program = "import sys, launch.cli.main, launch.cli.parser; launch.cli.parser.build_parser()\n"
    program += "print(*{'jax', 'matplotlib', 'scipy', 'libsumo'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
