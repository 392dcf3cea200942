"""A training run as three functions: `init`, `advance` by one epoch, and `evaluate`."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np
from ml_collections import ConfigDict

from detect.config import validate_config
from detect.data.dataset import Dataset, Split
from detect.errors import InputError
from detect.evaluation.metrics import score, validate_max_boxes
from detect.inference.detector import Detector, trace_input_shapes
from detect.models.architecture import parse_layer_index, sort_module_names
from detect.models.weights import (
    TransferReport,
    Weights,
    create_random_weights,
    resolve_architecture,
    transfer_weights,
)
from detect.models.yolov5 import create_model, infer_variable_shapes
from detect.ops.anchors import COCO_ANCHORS_WH, compute_anchor_coverage, fit_anchors
from detect.ops.compilation import jit_network
from detect.training import sharding
from detect.training.augmentation import AugmentationConfig
from detect.training.box_losses import get_box_loss
from detect.training.input_pipeline import InputPipeline, infer_batch_shapes
from detect.training.loss import AssignmentConfig, Losses
from detect.training.train_step import TrainConfig, TrainState, create_train_state, step
from roadjax_common.plugins import Plugins

_MIN_ANCHOR_COVERAGE = 0.98
# YOLOv5's loss gains are tuned for COCO, and are scaled relative to these values.
_REFERENCE_SIZE, _REFERENCE_CLASS_COUNT = 640, 80

_jitted_step = jit_network(step, donate_argnames="state")


@dataclass(frozen=True)
class Experiment:
    """The constant inputs of a training run. `create` builds it from a config."""

    config: ConfigDict
    dataset: Dataset
    initial_weights: Weights
    transfer_report: TransferReport | None  # None without pretrained weights.
    anchor_coverage: float  # Fraction of the training boxes that match an anchor.
    train_config: TrainConfig
    input_pipeline: InputPipeline

    @classmethod
    def create(
        cls,
        config: ConfigDict,
        dataset: Dataset,
        pretrained: Weights | None = None,
        plugins: Plugins | None = None,
    ) -> Experiment:
        """Returns the experiment that `config` describes.

        Args:
            config: A detection config, as from `default_config`.
            dataset: The result of `open_dataset`, with a train and a val split.
            pretrained: Weights to start from. Required if `config.model.weights` is set.
            plugins: Attention blocks and box losses, by the name that `config` has for each.
                Those of `pretrained` are also available.

        Raises:
            InputError: A setting is invalid, or is incompatible with the data or the weights.
        """
        plugins = {**(pretrained.plugins if pretrained else {}), **(plugins or {})}
        validate_config(config, plugins)
        if config.model.weights and pretrained is None:
            raise InputError("model.weights is set, so pass those weights as `pretrained`")
        batch_size, size = config.train.batch_size, config.data.size
        sharding.get_local_batch_slice(batch_size)  # Raises if the devices cannot divide a batch.
        train_split = dataset.split("train")
        _require_boxes(train_split, "train")
        _require_boxes(dataset.split("val"), "val")
        validate_max_boxes(dataset.split("val"), config.prediction.max_boxes)

        architecture = resolve_architecture(config.model, pretrained)
        weights = create_random_weights(architecture, dataset.classes, size, config.seed, plugins)
        weights, transfer_report = _load_pretrained(weights, pretrained)
        if weights.plugins:  # A block that fails only in inference would fail after training.
            trace_input_shapes(weights)
        sizes_wh = _compute_box_sizes(train_split, size)
        if needs_fitted_anchors(config, train_split, weights.anchors_wh):
            weights = replace(weights, anchors_wh=fit_anchors(sizes_wh, config.augment.scale))
        coverage = compute_anchor_coverage(sizes_wh, weights.anchors_wh, config.loss.max_ratio)
        pipeline = InputPipeline(train_split, size, batch_size, config.seed, config.data.memory_gb)
        train_config = _build_train_config(
            config, weights, transfer_report, len(train_split), plugins
        )
        if config.train.precision == "auto" and jax.default_backend() != "cpu":
            train_config = train_config.replace(dtype="bfloat16")
        return cls(config, dataset, weights, transfer_report, coverage, train_config, pipeline)

    @property
    def epoch_end_steps(self) -> list[int]:
        """The number of completed steps at the end of each epoch."""
        image_count = len(self.dataset.split("train"))
        epoch_counts = range(1, self.config.train.epochs + 1)
        return [_count_steps(self.config, image_count, count) for count in epoch_counts]

    def get_ema_weights(self, state: TrainState) -> Weights:
        """Returns a host copy of the moving average of the weights in `state`."""
        variables, anchors_wh = jax.tree.map(np.array, (state.ema_variables, state.anchors_wh))
        return replace(self.initial_weights, variables=variables, anchors_wh=anchors_wh)

    def detector(self, state: TrainState) -> Detector:
        """Returns a detector with the moving average of the weights in `state`."""
        return Detector(self.get_ema_weights(state), config=self.config)


def init(experiment: Experiment) -> TrainState:
    """Returns the state of `experiment` before its first step."""
    weights = experiment.initial_weights
    return create_train_state(experiment.train_config, weights.variables, weights.anchors_wh)


def advance(experiment: Experiment, state: TrainState) -> tuple[TrainState, dict[str, float]]:
    """Trains on all devices to the end of the epoch, and returns the state and the mean metrics.

    Args:
        experiment: The run to continue.
        state: The result of `init` or `advance`. Its buffers are donated, so it becomes invalid.

    Raises:
        InputError: All epochs are complete.
    """
    start_step = int(state.step)
    stop_step = next((end for end in experiment.epoch_end_steps if end > start_step), None)
    if stop_step is None:
        raise InputError(f"all {experiment.config.train.epochs} epochs of train.epochs are done")
    train_config, state = sharding.replicate_tree((experiment.train_config, state))
    history = []
    for batches in experiment.input_pipeline.iter_batches(start_step, stop_step):
        state, metrics = _jitted_step(train_config, state, batches)
        history.append(metrics)
        jax.block_until_ready(history[-2:-1])  # Limits asynchronous dispatch to one step ahead.
    history = jax.device_get(history)
    return state, {name: float(np.mean([row[name] for row in history])) for name in history[0]}


def evaluate(experiment: Experiment, state: TrainState, split: str = "val") -> dict:
    """Returns `score` of the moving average of the weights in `state`, on the named `split`."""
    return score(experiment.detector(state), experiment.dataset.split(split))


def trace_shapes(
    config: ConfigDict,
    classes: tuple[str, ...],
    pretrained: Weights | None = None,
    plugins: Plugins | None = None,
) -> None:
    """Raises the error that the network or one training step of `config` would raise.

    It computes only shapes, reads no image and initializes no JAX backend. The arguments are those
    of `Experiment.create`, with the dataset's `classes`.
    """
    architecture = resolve_architecture(config.model, pretrained)
    model = create_model(architecture, len(classes), plugins)
    size, batch_size = config.data.size, config.train.batch_size
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), infer_variable_shapes(model))
    weights = Weights(architecture, classes, size, COCO_ANCHORS_WH, variables, dict(model.plugins))
    weights, report = _load_pretrained(weights, pretrained)
    train_config = _build_train_config(config, weights, report, batch_size, plugins)
    state = jax.eval_shape(create_train_state, train_config, weights.variables, weights.anchors_wh)
    jax.eval_shape(step, train_config, state, infer_batch_shapes(size, batch_size))
    if weights.plugins:
        trace_input_shapes(weights)


def needs_fitted_anchors(config: ConfigDict, train_split: Split, anchors_wh: np.ndarray) -> bool:
    """Returns whether a run replaces its initial `anchors_wh` with anchors fitted to its boxes."""
    _require_boxes(train_split, "train")
    sizes_wh = _compute_box_sizes(train_split, config.data.size)
    coverage = compute_anchor_coverage(sizes_wh, anchors_wh, config.loss.max_ratio)
    return config.model.anchors == "fit" or coverage < _MIN_ANCHOR_COVERAGE


def _require_boxes(split: Split, split_name: str) -> None:
    if all(ground_truth.crowd.all() for ground_truth in split.ground_truths):
        raise InputError(f"the {split_name} split has no boxes of {', '.join(split.classes)}")


def _compute_box_sizes(split: Split, size: int) -> np.ndarray:
    """Returns the sizes of the non-crowd boxes, with each image's long side scaled to `size`."""
    boxes_xyxy = np.concatenate(
        [
            ground_truth.boxes_xyxy[~ground_truth.crowd] * size / ground_truth.size_wh.max()
            for ground_truth in split.ground_truths
        ]
    )
    return boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]


def _load_pretrained(
    weights: Weights, pretrained: Weights | None
) -> tuple[Weights, TransferReport | None]:
    if not pretrained:
        return weights, None
    weights, report = transfer_weights(pretrained, weights)
    if not report.loaded_fraction:
        raise InputError(
            "no parameter of model.weights can be loaded, because their width is "
            f"{pretrained.architecture.width}, not {weights.architecture.width}"
        )
    return weights, report


def _count_steps(config: ConfigDict, image_count: int, epoch_count: int) -> int:
    """Batches span epoch boundaries, so that every batch is full and no image is skipped."""
    return math.ceil(epoch_count * max(image_count / config.train.batch_size, 1))


def _select_frozen_modules(
    frozen_layer_count: int, weights: Weights, report: TransferReport | None
) -> tuple[str, ...]:
    """Freezes only layers that precede the first randomly initialized module."""
    module_names = weights.variables["params"]
    random_modules = report.random_modules if report else module_names
    first_trainable_index = min([frozen_layer_count, *map(parse_layer_index, random_modules)])
    return sort_module_names(
        name for name in module_names if parse_layer_index(name) < first_trainable_index
    )


def _build_train_config(
    config: ConfigDict,
    weights: Weights,
    report: TransferReport | None,
    image_count: int,
    plugins: Plugins | None,
) -> TrainConfig:
    train, loss = config.train, config.loss
    total_steps = _count_steps(config, image_count, train.epochs)
    return TrainConfig(
        model=weights.model,
        optimizer_name=train.optimiser,
        dtype="float32" if train.precision == "auto" else train.precision,
        frozen_modules=_select_frozen_modules(train.frozen_layers, weights, report),
        seed=config.seed,
        total_steps=total_steps,
        warmup_steps=total_steps * train.warmup_epochs / train.epochs,
        mosaic_steps=total_steps * (1 - train.plain_share),
        peak_learning_rate=train.learning_rate,
        final_rate_fraction=train.final_rate,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
        ema_decay=train.ema_decay,
        loss_gains=Losses(
            box=loss.box,
            objectness=loss.objectness * (weights.size / _REFERENCE_SIZE) ** 2,
            classes=loss.classes * len(weights.classes) / _REFERENCE_CLASS_COUNT,
        ),
        assignment=AssignmentConfig(loss.max_ratio, loss.exclusive),
        augmentation=AugmentationConfig(**config.augment),
        box_loss_fn=get_box_loss(loss.box_form, plugins),
    )
