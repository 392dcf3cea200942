"""Trackers, with the real clients: W&B in offline mode, and MLflow on a local store."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import tsc
from launch.errors import UsageError
from launch.runs import loop, provenance
from launch.runs.run_files import read_json, read_metrics
from launch.runs.trackers.clients import import_tracker
from launch.runs.trackers.tracking import list_result_metrics
from launch.task import Run, RunGroup
from tests.helpers import run_json, unpack_stored_archive
from tests.launch.runs.stub_trainer import StubTrainer, interrupt_at_step, train_stub
from tests.launch.runs.tracker_stores import read_mlflow_runs, read_wandb_runs

# MLflow's file store uses codecs.open.
pytestmark = pytest.mark.filterwarnings("ignore:codecs.open:DeprecationWarning")

BOTH = ("wandb", "mlflow")
EXPECTED_LOSSES = [(1, 1.0), (2, 1 / 2), (3, 1 / 3), (4, 1 / 4)]


@pytest.fixture(autouse=True)
def local_trackers(tmp_path):
    """Replaces the user's tracker variables, and restores those that `import_tracker` sets."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("WANDB_", "MLFLOW_"))
    } | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        # Creating an SQLite store takes seconds, so only one test uses it.
        "MLFLOW_TRACKING_URI": str(tmp_path / "mlruns"),
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield
        if wandb := sys.modules.get("wandb"):
            wandb.teardown()


@pytest.fixture(autouse=True)
def result_with_delay(monkeypatch):
    build_result = StubTrainer.build_result
    controllers = {"controllers": {"learned": {"delay_s": {"mean": 12.5, "ci95": 0.5}}}}
    monkeypatch.setattr(StubTrainer, "build_result", lambda *a: build_result(*a) | controllers)


def read_both_runs(directory):
    [wandb_run], [mlflow_run] = read_wandb_runs(directory), read_mlflow_runs()
    return wandb_run, mlflow_run


def assert_complete(stored_run):
    assert stored_run.history == {"loss": EXPECTED_LOSSES}
    assert stored_run.summary == {
        "result/controllers/learned/delay_s": 12.5,
        "result/controllers/learned/delay_s_ci95": 0.5,
    }
    assert stored_run.status in (0, "FINISHED")


def test_resumed_run_continues_tracker_run_with_each_step_once(tmp_path, capfd):
    workdir = tmp_path / "first"
    options = {"step_count": 4, "checkpoint_interval_s": 3600, "trackers": BOTH}
    with pytest.raises(KeyboardInterrupt):
        train_stub(workdir, interrupt_at_step(3), **options)
    interrupted_runs = read_both_runs(workdir)
    assert [run.status for run in interrupted_runs] == [1, "KILLED"]
    train_stub(workdir, **options | {"trackers": BOTH[::-1]})  # an execution key changes
    for interrupted_run, run in zip(interrupted_runs, read_both_runs(workdir), strict=True):
        assert interrupted_run.history == {"loss": EXPECTED_LOSSES[:1]}  # step 2 has no checkpoint
        assert (run.run_id, run.name, run.group) == (interrupted_run.run_id, "first", None)
        assert run.settings["sumo.backend"] == tsc.default_config().sumo.backend
        assert_complete(run)
    output = capfd.readouterr()
    assert output.out == ""
    assert "warning" not in output.err


def test_trackers_enabled_at_resume_receive_history(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path / "run", interrupt_at_step(4), step_count=4)
    train_stub(tmp_path / "run", step_count=4, trackers=BOTH)
    for run in read_both_runs(tmp_path):
        assert_complete(run)


def test_complete_run_is_sent_once_to_default_sqlite_store(tmp_path, monkeypatch):
    del os.environ["MLFLOW_TRACKING_URI"], os.environ["MLFLOW_ALLOW_FILE_STORE"]
    monkeypatch.chdir(tmp_path)
    train_stub(tmp_path / "run", step_count=4)
    assert not list(tmp_path.glob("run/tracker*"))
    for _ in range(2):
        train_stub(tmp_path / "run", step_count=4, trackers=BOTH)
    for run in read_both_runs(tmp_path):
        assert_complete(run)
    assert (tmp_path / "mlflow.db").is_file()


def test_rows_recomputed_after_deleted_checkpoint_are_not_repeated(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path / "run", interrupt_at_step(4), step_count=4, trackers=BOTH)
    shutil.rmtree(tmp_path / "run/checkpoints/3")
    train_stub(tmp_path / "run", step_count=4, trackers=BOTH)
    for run in read_both_runs(tmp_path):
        assert_complete(run)


def test_group_of_sweep_has_one_named_tracker_run_per_run(tmp_path):
    os.environ["MLFLOW_EXPERIMENT_NAME"] = "ablation"
    (sweep_directory := tmp_path / "study").mkdir()
    (sweep_directory / "sweep.json").touch()
    runs = [Run(tsc.default_config(), sweep_directory / f"runs/gat/seed_{n}") for n in range(2)]
    for seed, run in enumerate(runs):
        run.config.seed, run.config.trackers = seed, BOTH

    def train_round(states):
        return {index: (state, {"loss": 10.0 + index}) for index, state in states.items()}

    group = RunGroup([StubTrainer(None, 2, 0) for _ in runs], train_round)
    loop.train_group(runs, lambda _: contextlib.nullcontext(group))
    for stored_runs in (read_wandb_runs(tmp_path), read_mlflow_runs("ablation")):
        assert [
            (run.name, run.group, run.settings["seed"], run.history) for run in stored_runs
        ] == [
            ("study/gat/seed_0", "study/gat", "0", {"loss": [(1, 10), (2, 10)]}),
            ("study/gat/seed_1", "study/gat", "1", {"loss": [(1, 11), (2, 11)]}),
        ]


def test_complete_sweep_of_release_is_sent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(unpack_stored_archive(tmp_path, "format_1_3fdcb0f"))
    command = Path("printed/sweep.command").read_text().split()
    _, stderr = run_json(capsys, *command, "--list", "--config.trackers=comet", status=2)
    assert "trackers has 'comet'" in stderr
    run_json(capsys, *command, "--config.trackers=mlflow")
    names = ["base/seed_0", "base/seed_1", "slow/seed_0", "slow/seed_1"]
    for name, run in zip(names, read_mlflow_runs(), strict=True):
        assert run.name == f"sweep/{name}"
        rows = read_metrics(workdir := Path("sweep/runs", name))
        assert run.history["loss"] == [(row["step"], row["loss"]) for row in rows]
        delay_s = read_json(workdir / "result.json")["controllers"]["learned"]["delay_s"]["mean"]
        assert run.summary["result/controllers/learned/delay_s"] == delay_s


def test_signal_ids_remain_distinct_metrics(tmp_path, monkeypatch):
    signal_ids = ("A_1", "A#1", "A$1", "a//b", "..", "路口", "j" * 300 + "1", "j" * 300 + "2")
    metrics = {f"validation/{name}/wait_s": float(n) for n, name in enumerate(signal_ids)}
    monkeypatch.setattr(StubTrainer, "validate_state", lambda *_: metrics)
    train_stub(tmp_path / "run", step_count=1, trackers=BOTH)
    wandb_run, mlflow_run = read_both_runs(tmp_path)
    assert wandb_run.history.keys() == {"loss", *metrics}
    del mlflow_run.history["loss"]
    keys = {int(value): key for key, [(_, value)] in mlflow_run.history.items()}
    assert sorted(keys) == list(range(len(signal_ids)))
    assert (keys[0], keys[5]) == ("validation/A_1/wait_s", "validation/路口/wait_s")
    assert keys[1].startswith("validation/A_1/wait_s-")


def test_failed_tracker_warns_once_and_receives_rest_on_next_command(tmp_path, capsys):
    store, moved_store = tmp_path / "mlruns", tmp_path / "moved"

    def move_store(step, weights):
        if step == 2:
            store.rename(moved_store)

    result = train_stub(tmp_path / "run", move_store, step_count=4, trackers=BOTH)
    assert len(result["losses"]) == 4
    assert capsys.readouterr().err.count("warning: the tracker mlflow failed") == 1
    assert_complete(*read_wandb_runs(tmp_path))
    moved_store.rename(store)
    assert read_mlflow_runs()[0].history == {"loss": EXPECTED_LOSSES[:1]}
    train_stub(tmp_path / "run", step_count=4, trackers=("mlflow",))
    assert_complete(*read_mlflow_runs())


def test_training_error_marks_tracker_runs_as_failed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_stub(tmp_path / "run", lambda step, weights: 1 / 0, trackers=BOTH)
    assert [run.status for run in read_both_runs(tmp_path)] == [1, "FAILED"]
    assert not provenance.has_training_state(tmp_path / "run")


def test_interrupt_that_client_converts_still_stops_training(tmp_path, monkeypatch):
    def convert_interrupt(*_):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as interrupt:
            raise RuntimeError from interrupt

    monkeypatch.setattr(import_tracker("mlflow").MlflowRun, "send_row", convert_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path / "run", trackers=("mlflow",))


def test_resumed_wandb_run_skips_steps_that_client_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(import_tracker("wandb").wandb.Run, "step", 3)  # as a server would report
    train_stub(tmp_path / "run", step_count=4, trackers=("wandb",))
    assert read_wandb_runs(tmp_path)[0].history == {"loss": EXPECTED_LOSSES[2:]}


def assert_refused_before_training(workdir, name, message):
    with pytest.raises(UsageError, match=message) as error:
        train_stub(workdir, trackers=(name,))
    assert "\n" not in str(error.value)
    assert not workdir.exists()


def test_unknown_tracker_is_refused(tmp_path):
    assert_refused_before_training(tmp_path / "run", "comet", "'comet'.*wandb or mlflow")


@pytest.mark.parametrize("name", BOTH)
def test_missing_extra_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert_refused_before_training(tmp_path / "run", name, rf"roadjax\[{name}\]")


def test_missing_wandb_credentials_are_refused(tmp_path, monkeypatch):
    module = import_tracker("wandb")
    monkeypatch.setattr(module, "_is_online", lambda: True)  # the client stays offline
    monkeypatch.setattr(module.wandb, "login", mock.create_autospec(module.wandb.login))
    module.wandb.login.return_value = False
    assert_refused_before_training(tmp_path / "run", "wandb", "`wandb login`.*WANDB_MODE=offline")
    assert "WANDB_SERVICE" not in os.environ


def test_unusable_mlflow_experiment_is_refused(tmp_path):
    os.environ["MLFLOW_EXPERIMENT_ID"] = "123"
    assert_refused_before_training(tmp_path / "run", "mlflow", "mlflow cannot start.*123")


def test_import_disables_telemetry_of_both_clients():
    import_tracker("wandb"), import_tracker("mlflow")
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY
    from wandb.env import error_reporting_enabled

    del os.environ["WANDB_ERROR_REPORTING"], os.environ["MLFLOW_DISABLE_TELEMETRY"]
    import_tracker("wandb")
    assert not error_reporting_enabled()
    assert MLFLOW_DISABLE_TELEMETRY.get()


def test_result_metrics_omit_breakdowns_and_missing_values():
    result = {"map50": 0.5, "recall": None, "gflops": 4.0, "classes": {"car": {"map50": 0.25}}}
    assert dict(list_result_metrics(result, ["map50", "recall"])) == {"result/map50": 0.5}
