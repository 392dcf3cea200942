"""The epochs at which detector training validates, and the input shapes that it uses."""

import json
from types import SimpleNamespace

import detect
from launch.tasks.detect import training
from launch.tasks.detect.lineage import Lineage


def test_only_the_last_validation_uses_predict_padding(monkeypatch):
    config = detect.default_config()
    config.train.epochs, config.evaluation.every_epochs = 5, 2
    experiment = SimpleNamespace(
        config=config,
        dataset=SimpleNamespace(split=lambda _: SimpleNamespace(fingerprints=())),
        initial_weights=SimpleNamespace(architecture=None, classes=(), size=64),
        epoch_end_steps=[1, 2, 3, 4, 5],
        detector=lambda state: state.step,
    )
    square_only_by_epoch = {}

    def record_score(epoch, split, with_halves=False, square_only=False):
        square_only_by_epoch[epoch] = square_only
        return dict.fromkeys(training.SUMMARY_METRICS, 0.0)

    monkeypatch.setattr(training, "score", record_score)
    trainer = training.DetectorTrainer(experiment, "", set(), Lineage())
    for step in experiment.epoch_end_steps:
        trainer.validate_state(SimpleNamespace(step=step))
    assert square_only_by_epoch == {2: True, 4: True, 5: False}


def test_last_validation_row_equals_the_result(detector_run):
    row = json.loads((detector_run / "metrics.jsonl").read_text().splitlines()[-1])
    result = json.loads((detector_run / "result.json").read_text())
    assert all(row[f"validation/{key}"] == result[key] for key in training.SUMMARY_METRICS)
    assert len(result["halves"]) == 2
