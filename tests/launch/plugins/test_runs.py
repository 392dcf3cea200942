"""Plug-ins through `train`, `sweep`, `report` and `launch.load`, with a stub task."""

import contextvars
import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
import submitit

import launch
from launch.errors import UsageError
from launch.plugins.tracebacks import TRACEBACK_VARIABLE
from launch.sweep import local_executor
from launch.tasks import TASKS
from tests.helpers import run_cli
from tests.launch.plugins.stub_task import PLUGIN_SOURCE, PluginTask, write_files, write_project

TRAIN = "train", "--config=project/config.py", "--workdir=run"
SWEEP = "sweep", "--config=project/config.py", "--workdir=sweep"
PROJECT = Path("project")
VARIANTS = {"built-in": {"kind": "built-in"}, "base": {}, "five": {"options.heads": 5}}


@pytest.fixture(autouse=True)
def task(tmp_path, monkeypatch):
    jax.devices()  # with a backend, the checks run in this process, which has the stub task
    monkeypatch.setitem(TASKS, "stub", PluginTask())
    monkeypatch.chdir(tmp_path)
    write_project(PROJECT)
    return TASKS["stub"]


@pytest.fixture
def delayed_jobs(monkeypatch):
    """Runs each job from its pickle, in another directory, while the plug-in's file is broken."""

    def run_jobs(executor, jobs, job_count):
        path = (PROJECT / "net.py").absolute()
        source = path.read_text()
        for job in jobs:
            pickled_job = pickle.dumps(job)
            path.write_text("raise ValueError")
            with monkeypatch.context() as patch:
                patch.setenv(TRACEBACK_VARIABLE, "")  # restores the variable that the job sets
                patch.chdir("/")
                contextvars.Context().run(pickle.loads(pickled_job))
            path.write_text(source)
            yield job, job.workdir

    environment = SimpleNamespace(num_tasks=1, global_rank=0)
    monkeypatch.setattr(submitit, "JobEnvironment", lambda: environment)
    monkeypatch.setattr(local_executor, "_list_accelerators", list)
    monkeypatch.setattr(local_executor.LocalExecutor, "run_jobs", run_jobs)


def get_error(*arguments):
    """Runs a command that must fail with a usage error, and returns its last line."""
    process = run_cli(*arguments)
    assert process.returncode == 2, process.stderr
    assert "Traceback" not in process.stderr
    return process.stderr.splitlines()[-1]


def read_loss(run_directory):
    return json.loads(Path(run_directory, "result.json").read_text())["losses"][0]


def test_moved_run_needs_trust_and_an_intact_copy():
    write_files(PROJECT, {"constants.py": "BASE = 10\nopen('executed', 'w').close()"})
    assert "losses: [30.0, 30.0]" in run_cli(*TRAIN, "--config.options.heads=3").stdout
    shutil.rmtree(PROJECT)
    Path("executed").unlink()
    run = Path("run").rename("moved")
    with pytest.raises(UsageError, match=r"needs the plug-in net\.py:create.*--trust-code"):
        launch.load(run)
    assert run_cli("report", run).returncode == 0
    assert "options.heads,3" in (run / "report/settings.csv").read_text()
    assert not Path("executed").exists()
    assert launch.load(run, trust_code=True)(1) == 30
    Path("executed").unlink()
    [copy] = run.glob("plugins/*/constants.py")
    copy.write_text(copy.read_text() + "\nBASE = 11")
    with pytest.raises(UsageError, match="does not match its hash"):
        launch.load(run, trust_code=True)
    assert not Path("executed").exists()


def test_installed_module_needs_trust_unless_loading_does_not_use_it():
    assert run_cli(*TRAIN, "--config.kind=math:sqrt").returncode == 0
    with pytest.raises(UsageError, match="needs the plug-in math:sqrt"):
        launch.load("run")
    assert launch.load("run", trust_code=True)(9) == 3
    flags = "--config.kind=built-in", "--config.extras=math:sqrt", "--workdir=other"
    assert run_cli(*TRAIN, *flags).returncode == 0
    assert launch.load("other") is None


def test_resume_refuses_changed_options_and_an_edit_after_a_checkpoint():
    failing_source = PLUGIN_SOURCE.replace("    return", "    assert step < 2\n    return")
    write_files(PROJECT, {"net.py": failing_source})
    heads = "--config.options.heads=3"
    assert get_error(*TRAIN, heads).endswith("/project/net.py:4: AssertionError")
    assert "with options.heads=3, which this command does not set" in get_error(*TRAIN)
    assert "with options.heads=3, not 4" in get_error(*TRAIN, "--config.options.heads=4")
    assert "without options.scale" in get_error(*TRAIN, heads, "--config.options.scale=2")
    write_files(PROJECT, {"constants.py": "BASE = 11"})
    assert "the plug-in net.py has changed since run began" in get_error(*TRAIN, heads)


def test_edit_before_the_first_checkpoint_restarts_the_run():
    write_files(PROJECT, {"net.py": "def create(step):\n    return 1 / (step - 1)"})
    assert get_error(*TRAIN).endswith("net.py:2: ZeroDivisionError: division by zero")
    write_files(Path("run"), {"episodes/0": "stale", "notes/a.txt": "mine", "backups/1/a": ""})
    write_project(PROJECT)
    process = run_cli(*TRAIN)
    assert "losses: [20.0, 20.0]" in process.stdout
    assert "earlier plug-ins to run/backups/2" in process.stderr
    assert not Path("run/episodes").exists()
    assert Path("run/backups/2/episodes/0").read_text() == "stale"
    [earlier_source] = Path("run/backups/2").glob("plugins/*/net.py")
    assert "1 / (step - 1)" in earlier_source.read_text()
    assert Path("run/notes/a.txt").exists()
    assert [path.read_text() for path in Path("run").glob("plugins/*/net.py")] == [PLUGIN_SOURCE]


def test_file_on_the_command_line_is_in_the_working_directory():
    write_files(Path(), {"net.py": "create = lambda step: 7.0"})
    assert "net.py is both" in get_error(*TRAIN, "--config.kind=net.py:create")
    assert "losses: [7.0, 7.0]" in run_cli(*TRAIN, "--config.kind=./net.py:create").stdout


def test_config_imports_a_file_beside_it_and_reports_its_line():
    write_project(PROJECT, "import constants; config.options.heads = constants.BASE / 0")
    assert get_error(*TRAIN).endswith("project/config.py:7: ZeroDivisionError: division by zero")


def test_unread_option_is_an_error_unless_its_plugin_was_overridden():
    assert get_error(*TRAIN, "--config.options.haeds=3").endswith("did you mean options.heads?")
    write_project(PROJECT, "config.options.width = 3")
    assert get_error(*TRAIN).endswith("of net.py:create; remove it, or use one of heads, scale")
    assert not Path("run").exists()
    process = run_cli(*TRAIN, "--config.kind=built-in")
    assert (process.returncode, read_loss("run")) == (0, 1)
    assert "warning: options.width has no effect" in process.stderr


def test_jobs_run_the_submitted_source_and_the_report_shows_options(delayed_jobs):
    write_project(PROJECT, "config.options.heads = 3", VARIANTS)
    process = run_cli(*SWEEP, "--json")
    assert process.returncode == 0, process.stderr
    assert [read_loss(f"sweep/runs/{name}/seed_0") for name in VARIANTS] == [1, 30, 50]
    column = json.loads(process.stdout)["tables"]["variants"]["options.heads"]
    assert column == {"built-in": "not set", "base": "3", "five": "5"}
    write_files(PROJECT, {"net.py": PLUGIN_SOURCE + "# edited"})
    assert "the plug-in net.py has changed" in get_error(*SWEEP, "--seeds=2")


def test_trust_reaches_the_jobs(delayed_jobs):
    assert run_cli(*TRAIN).returncode == 0
    flags = "--config.kind=built-in", f"--config.parent={Path('run').absolute()}"
    assert "--trust-code" in get_error(*SWEEP, *flags, "--list")
    assert run_cli(*SWEEP, *flags, "--trust-code").returncode == 0
    assert read_loss("sweep/runs/base/seed_0") == 20


def test_list_traces_each_variant_once(task):
    write_project(PROJECT, variants=VARIANTS)
    assert run_cli(*SWEEP, "--list", "--seeds=3").returncode == 0
    assert task.traced_kinds == ["built-in", "net.py:create", "net.py:create"]


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ({"options.haeds": 3}, "variant b: options.haeds has no effect"),
        ({"kind": "built-in", "options.heads": 3}, "no setting names a plug-in"),
        ({"options.heads": 2}, "a and b cannot differ: options.heads=2 is the default"),
        ({"options.scale": 1}, "a and b cannot differ: options.scale=1 is the default"),
        ({"options.heads": None}, "net.py:4: TypeError: unsupported operand"),
        ({"kind": "other.py:create"}, "other.py:2: the result of other.py:create cannot be used"),
        ({"kind": "absent.py:create"}, "variant b: there is no plug-in file"),
    ],
)
def test_list_refuses_a_variant_that_is_redundant_or_would_not_start(variant, expected):
    write_project(PROJECT, variants={"a": {}, "b": variant})
    write_files(PROJECT, {"other.py": "\ndef create(step): ..."})
    assert expected in get_error(*SWEEP, "--list")
