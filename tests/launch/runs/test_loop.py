"""Checkpoints and `metrics.jsonl` across interruptions of the training loop."""

import pytest

from launch.errors import UsageError
from launch.runs import checkpoints
from launch.runs.run_files import read_metrics
from tests.helpers import read_tensorboard_scalars
from tests.launch.runs.stub_trainer import interrupt_at_step, train_stub

EXPECTED_LINES = [
    '{"step": 1, "loss": 1.0}\n',
    '{"step": 2, "loss": 0.5}\n',
    '{"step": 3, "loss": 0.3333333333333333}\n',
    '{"step": 4, "loss": 0.25}\n',
]


def test_resume_from_earlier_checkpoint_logs_each_step_once(tmp_path):
    options = {"step_count": 4, "checkpoint_interval_s": 3600}
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path, interrupt_at_step(3), **options)
    assert checkpoints.load_latest(tmp_path)[0] == 1
    assert [row["step"] for row in read_metrics(tmp_path)] == [1, 2]
    assert train_stub(tmp_path, **options)["losses"] == [1, 1 / 2, 1 / 3, 1 / 4]
    assert checkpoints.load_latest(tmp_path)[0] == 4
    assert (tmp_path / "metrics.jsonl").read_text() == "".join(EXPECTED_LINES)


def test_open_reader_receives_each_appended_row(tmp_path):
    path, files = tmp_path / "metrics.jsonl", []

    def open_after_first_row(step, weights):
        if step == 2:
            files.append(path.open())

    train_stub(tmp_path, open_after_first_row)
    with files[0] as file:
        assert list(file) == EXPECTED_LINES[:3]


@pytest.mark.parametrize("written_length", [1, 12, len(EXPECTED_LINES[2]) - 1])
def test_resume_removes_partially_written_row(tmp_path, written_length):
    path = tmp_path / "metrics.jsonl"
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path, interrupt_at_step(3))
    path.write_text(path.read_text() + EXPECTED_LINES[2][:written_length])
    assert [row["step"] for row in read_metrics(tmp_path)] == [1, 2]
    assert checkpoints.load_trained_state(tmp_path, "tsc")["step"] == 2
    train_stub(tmp_path)
    assert path.read_text() == "".join(EXPECTED_LINES[:3])


def test_restart_without_checkpoint_discards_existing_rows(tmp_path):
    path = tmp_path / "metrics.jsonl"
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path, interrupt_at_step(1))
    path.write_text(EXPECTED_LINES[0][:12])
    train_stub(tmp_path)
    assert path.read_text() == "".join(EXPECTED_LINES[:3])


def test_truncated_row_before_checkpoint_is_an_error(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_stub(tmp_path, interrupt_at_step(3))
    (tmp_path / "metrics.jsonl").write_text(EXPECTED_LINES[0] + EXPECTED_LINES[1][:12])
    with pytest.raises(UsageError, match=r"metrics\.jsonl is damaged"):
        train_stub(tmp_path)


def test_truncated_row_of_complete_run_is_an_error(tmp_path):
    train_stub(tmp_path)
    (tmp_path / "metrics.jsonl").write_text("".join(EXPECTED_LINES[:3])[:-5])
    with pytest.raises(UsageError, match=r"metrics\.jsonl is damaged"):
        read_metrics(tmp_path)


def test_tensorboard_events_are_flushed_every_round(tmp_path):
    snapshots = []
    train_stub(tmp_path, lambda step, weights: snapshots.append(read_tensorboard_scalars(tmp_path)))
    assert snapshots == [{}, {(1, "loss"): 1}, {(1, "loss"): 1, (2, "loss"): 0.5}]


def test_run_without_rounds_stores_result_and_empty_metrics(tmp_path):
    assert train_stub(tmp_path, step_count=0)["losses"] == []
    assert read_metrics(tmp_path) == []
    assert checkpoints.load_latest(tmp_path) is None
