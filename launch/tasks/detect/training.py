"""Adapts a detection experiment to the generic training loop."""

import contextlib
from collections.abc import Generator, Sequence
from pathlib import Path

import jax
import msgspec

from detect.evaluation.metrics import SUMMARY_METRICS, score
from detect.experiment import Experiment, advance, init
from detect.models.summary import summarize_model
from detect.models.weights import TransferReport
from detect.training.train_step import TrainState, build_training_batch
from detect.visualization import model_figures
from launch.plugins import load_plugins
from launch.progress import log_message
from launch.runs.run_files import EVALUATION_SKIPPED
from launch.task import Run, RunGroup
from launch.tasks.detect import datasets
from launch.tasks.detect.inputs import digest_weights, label_digests
from launch.tasks.detect.lineage import LINEAGE_FILE, TRAINED_ON_FILE, Lineage, read_training_images
from launch.tasks.detect.models import (
    DETECTOR_FILE,
    DetectorMetadata,
    load_initial_weights,
    resolve_trained_architecture,
)

_FIGURE_DPI = 130


class DetectorTrainer:
    """The `launch.task.Trainer` of a detector. One round is one epoch."""

    step_unit = "epoch"
    # On a small dataset, saving a checkpoint takes nearly as long as an epoch.
    checkpoint_interval_s = 60.0
    progress_metrics: tuple[str, ...] = ("loss", "validation/map50", "validation/map50_95")

    def __init__(
        self,
        experiment: Experiment,
        data_digest: str,
        inherited_fingerprints: set[str],
        lineage: Lineage,
    ) -> None:
        """`inherited_fingerprints` are of the images that the initial weights were trained on."""
        self._experiment = experiment
        train_split = experiment.dataset.split("train")
        self._trained_fingerprints = {*train_split.fingerprints, *inherited_fingerprints}
        self._final_scores: dict | None = None  # stays None if the run resumes after its last epoch
        self.round_end_steps = list(range(1, experiment.config.train.epochs + 1))
        self.data_digest = data_digest
        weights = experiment.initial_weights
        metadata = DetectorMetadata(weights.architecture, weights.classes, weights.size)
        self.json_files = {
            DETECTOR_FILE: msgspec.to_builtins(metadata),
            TRAINED_ON_FILE: sorted(self._trained_fingerprints),
            LINEAGE_FILE: msgspec.to_builtins(lineage),
        }

    def create_state(self) -> TrainState:
        return init(self._experiment)

    def collect_data(self, state: TrainState) -> dict[str, float]:
        return {}

    def validate_state(self, state: TrainState) -> dict[str, float]:
        """Returns the validation metrics, every `evaluation.every_epochs` and in the last epoch."""
        epoch = self._experiment.epoch_end_steps.index(int(state.step)) + 1
        if epoch == self.round_end_steps[-1]:
            scores = self._final_scores = self._score_state(state, with_halves=True)
        elif epoch % self._experiment.config.evaluation.every_epochs == 0:
            scores = self._score_state(state, square_only=True)
        else:
            return {}
        return {f"validation/{name}": scores[name] for name in SUMMARY_METRICS}

    def build_result(self, state: TrainState, history: list[dict], figure_directory: Path) -> dict:
        """Saves the run's figures, and returns the contents of `result.json`."""
        experiment = self._experiment
        scores = self._final_scores or self._score_state(state, with_halves=True)
        summary = summarize_model(experiment.initial_weights.model, experiment.initial_weights.size)
        save_score_figures(scores, figure_directory)
        self._save_training_figures(state, history, figure_directory)
        trained_count = datasets.count_trained_images(
            experiment.dataset.split("val"), self._trained_fingerprints
        )
        return scores | {
            "data": experiment.config.data.path,
            "split": "val",
            "trained_on_images": trained_count,
            "fused_parameters": summary["fused_parameters"],
            "gflops": summary["gflops"],
            "anchors": state.anchors_wh.tolist(),
            "anchor_coverage": experiment.anchor_coverage,
            "transfer": _serialize_transfer_report(experiment.transfer_report),
            EVALUATION_SKIPPED: False,
        }

    def _score_state(self, state: TrainState, **options: bool) -> dict:
        experiment = self._experiment
        return score(experiment.detector(state), experiment.dataset.split("val"), **options)

    def _save_training_figures(
        self, state: TrainState, history: list[dict], directory: Path
    ) -> None:
        experiment, weights = self._experiment, self._experiment.initial_weights
        curves = model_figures.plot_learning_curves(history)
        curves.savefig(directory / "learning_curves.png", dpi=_FIGURE_DPI)
        first_batches = experiment.input_pipeline.get_batches(0)
        images, targets = build_training_batch(experiment.train_config, 0, first_batches)
        batch_grid = model_figures.draw_batch_grid(images, targets, weights.classes)
        batch_grid.save(directory / "training_batch.png")
        if weights.architecture.attention:
            image = experiment.dataset.split("val").picture(0)
            feature_maps = model_figures.plot_feature_maps(experiment.detector(state), image)
            feature_maps.savefig(directory / "feature_maps.png", dpi=_FIGURE_DPI)


@contextlib.contextmanager
def open_experiment(runs: Sequence[Run]) -> Generator[RunGroup]:
    """Yields the group of exactly one run, because a detector occupies all the devices."""
    [(config, _)] = runs
    pretrained = load_initial_weights(config.model.weights)
    resolve_trained_architecture(config, pretrained)
    inherited_fingerprints, lineage = read_training_images(config.model.weights)
    dataset = datasets.open_dataset_with_warnings(config.data)
    dataset = datasets.exclude_trained_images(dataset, inherited_fingerprints)
    experiment = Experiment.create(config, dataset, pretrained, load_plugins(config))
    _log_experiment(experiment)
    digests = dataset.digest, digest_weights(pretrained)
    yield RunGroup(
        [DetectorTrainer(experiment, "".join(digests), inherited_fingerprints, lineage)],
        lambda states: {0: advance(experiment, states[0])},
        label_digests(config, *digests),
    )


def save_score_figures(scores: dict, directory: Path) -> None:
    """Saves the precision-recall curves and the confusion matrix of `scores` as PNG files."""
    precision_recall = model_figures.plot_precision_recall(scores)
    precision_recall.savefig(directory / "precision_recall.png", dpi=_FIGURE_DPI)
    confusion_matrix = model_figures.plot_confusion_matrix(scores)
    confusion_matrix.savefig(directory / "confusion.png", dpi=_FIGURE_DPI)


def _serialize_transfer_report(report: TransferReport | None) -> dict | None:
    """The keys are the stored format of `result.json`."""
    if report is None:
        return None
    return {
        "kept_share": report.loaded_fraction,
        "fresh_modules": report.random_modules,
        "unused_modules": report.unused_modules,
        "fresh_classes": report.new_classes,
    }


def _log_experiment(experiment: Experiment) -> None:
    dataset, train_config = experiment.dataset, experiment.train_config
    if report := experiment.transfer_report:
        log_message(
            f"loaded {report.loaded_fraction:.1%} of the parameters from "
            f"{experiment.config.model.weights}"
        )
        for label, names in (
            ("randomly initialized modules", report.random_modules),
            ("unused pretrained modules", report.unused_modules),
            ("new classes", report.new_classes),
        ):
            if names:
                log_message(f"{label}: {', '.join(names)}")
    if train_config.frozen_modules:
        log_message(f"frozen modules: {', '.join(train_config.frozen_modules)}")
    if experiment.anchor_coverage < 1:
        log_message(
            f"warning: {1 - experiment.anchor_coverage:.2%} of the training boxes match no anchor "
            "within loss.max_ratio at their unaugmented size"
        )
    if dataset.holdout_pool:
        log_message(
            f"the dataset has no val split, so {len(dataset.split('val'))} images are held out"
        )
    devices = f" on {jax.device_count()} devices" if jax.device_count() > 1 else ""
    log_message(
        f"training on {len(dataset.split('train'))} images, in {train_config.dtype}{devices}; "
        "epoch 1 includes compilation"
    )
