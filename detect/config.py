"""Every detection setting, with its default value and its valid range."""

from collections.abc import Iterator
from itertools import chain

from ml_collections import ConfigDict

from detect.errors import InputError
from detect.models.architecture import (
    ATTENTION_BLOCKS,
    HEAD_LAYER_INDEX,
    LAYER_TABLES,
    STRIDES,
    validate_attention_layers,
)
from roadjax_common.plugins import Plugins, is_reference

BOX_LOSSES = {
    name: f"detect.training.box_losses:compute_{name}_loss" for name in ("ciou", "diou", "giou")
}
_MAX_IMAGE_SIZE = 4096


def default_config() -> ConfigDict:
    """Returns the locked default config: YOLOv5s v6, trained from scratch for 200 epochs."""
    config = ConfigDict()
    # The task that this config belongs to. It must be `detect`.
    config.task = "detect"
    config.trackers = ()  # Services that also receive the metrics: `wandb` or `mlflow`.
    # Seed of the initial weights, the order of the images and their augmentation.
    config.seed = 0

    # The dataset, and the network's input size.
    config.data = data = ConfigDict()
    # A dataset directory, a YAML file, a COCO JSON file, `tfds:NAME` or `synthetic:cabins`.
    data.path = ""
    # Images are resized to this long side, in pixels. It must be a multiple of 32.
    data.size = 640
    # Names of the classes to train on. Empty selects all classes.
    data.classes = ()
    # Fraction of the `train` split that is held out for validation if there is no `val` split.
    data.val_share = 0.2
    # Seed of the choice of held-out images.
    data.split_seed = 0
    # Size of the in-memory cache of decoded training images, in gigabytes.
    data.memory_gb = 1.0

    # The network's architecture and initial weights.
    config.model = model = ConfigDict()
    # A YOLOv5 `.pt` file or a run directory to start from. Empty trains from scratch.
    model.weights = ""
    # YOLOv5 version, `v6` or `v5.0`. Empty uses the version and attention of `model.weights`.
    model.version = "v6"
    # Channel multiplier: 0.25 is YOLOv5n and 0.5 is YOLOv5s. 0 uses that of `model.weights`.
    model.width = 0.5
    # Multiplier of the number of bottlenecks in each C3 block. 0 uses that of `model.weights`.
    model.depth = 0.33
    # Indices of the layers that get an attention block, from 0 to 23. In v6, SPPF is layer 9, and
    # the C3 layers are 2, 4, 6, 8, 13, 17, 20 and 23. In v5.0, layer 9 is a C3 instead of layer 8.
    model.attention_at = ()
    # `replace` substitutes the block for a C3 layer, and `add` inserts it after any layer.
    model.attention_mode = "replace"
    # The block: `eca` or `dense`, which are the paper's ECABL as its parameter counts and its text
    # define it; `se`, `cbam` or `coordinate`; or a plug-in as `FILE.py:NAME`.
    model.attention_form = "eca"
    # A form for each layer of `model.attention_at`. Empty uses `model.attention_form` for all.
    model.attention_per_layer = ()
    # Kernel size of the convolution in `eca`, and of the spatial one in `cbam`. It must be odd.
    model.attention_kernel = 7
    # Number of channels per hidden unit in `dense`, `se`, `cbam` and `coordinate`.
    model.attention_reduction = 16
    # `fit` fits anchors to the training boxes by k-means. `keep` uses those of `model.weights`, or
    # COCO's, unless more than 2% of the boxes match none of them.
    model.anchors = "fit"

    # The optimizer and its schedule.
    config.train = train = ConfigDict()
    # Number of passes over the training split.
    train.epochs = 200
    # Images per update, over all devices. It must be a multiple of the device count.
    train.batch_size = 16
    # `sgd`, which uses Nesterov momentum, or `adamw`.
    train.optimiser = "sgd"
    # Peak learning rate. The loss is a sum over the images of a batch, not a mean.
    train.learning_rate = 0.01
    # Learning rate at the end of the cosine decay, as a fraction of the peak.
    train.final_rate = 0.01
    # Length of the linear learning-rate warm-up, in epochs.
    train.warmup_epochs = 3.0
    # Momentum of SGD, or β₁ of AdamW.
    train.momentum = 0.937
    # Weight decay of the kernels. Each update multiplies it by the learning rate.
    train.weight_decay = 1.25e-4
    # Maximum decay of the exponential moving average of the weights, which evaluation uses. The
    # decay at step t is at most (1 + t) / (10 + t).
    train.ema_decay = 0.9999
    # Number of leading layers that are not trained. Freezing stops at the first layer that
    # `model.weights` does not initialize.
    train.frozen_layers = 0
    # Dtype of the activations: `float32`, `bfloat16`, or `auto`, which is float32 on a CPU and
    # bfloat16 on an accelerator.
    train.precision = "auto"
    # Fraction of the steps, at the end of the run, without mosaic augmentation.
    train.plain_share = 0.05

    # Anchor assignment, the box loss, and the gains of the three loss terms.
    config.loss = loss = ConfigDict()
    # An anchor matches a box if their widths and their heights differ by less than this factor.
    loss.max_ratio = 4.0
    # Whether an anchor that matches several boxes trains only on the one with the highest IoU.
    loss.exclusive = False
    # The box loss: `ciou`, `diou`, `giou`, or a plug-in as `FILE.py:NAME`.
    loss.box_form = "ciou"
    # Gain of the box loss.
    loss.box = 0.05
    # Gain of the objectness loss at 640 px. It is scaled in proportion to the image area.
    loss.objectness = 1.0
    # Gain of the class loss at 80 classes. It is scaled in proportion to the class count.
    loss.classes = 0.5

    # Data augmentation. A value of 0 disables that augmentation.
    config.augment = augment = ConfigDict()
    # Probability that a training image is a mosaic of four images.
    augment.mosaic = 1.0
    # Maximum fraction of the width or height that is cropped from each side.
    augment.crop = 0.1
    # Maximum rotation in either direction, in degrees.
    augment.rotation_deg = 10.0
    # The scale factor is uniform in 1 ± this value.
    augment.scale = 0.5
    # Maximum translation along each axis, as a fraction of `data.size`.
    augment.translation = 0.1
    # Probability of a horizontal flip.
    augment.flip = 0.5
    # Maximum hue rotation, as a fraction of 360 degrees.
    augment.hue = 0.015
    # The saturation gain is uniform in 1 ± this value.
    augment.saturation = 0.7
    # The brightness gain is uniform in 1 ± this value.
    augment.brightness = 0.4
    # Maximum standard deviation of additive Gaussian noise, for pixel values in [0, 1].
    augment.noise = 0.02

    # Validation during training, and the NMS thresholds for mAP.
    config.evaluation = evaluation = ConfigDict()
    # Epochs between validations. The last epoch is always validated.
    evaluation.every_epochs = 10
    # Minimum score of the detections that mAP ranks.
    evaluation.min_score = 0.001
    # For mAP, NMS suppresses a box above this IoU with a higher-scoring box of its class.
    evaluation.max_iou = 0.6

    # Inference. Precision, recall and the confusion matrix also use these thresholds.
    config.prediction = prediction = ConfigDict()
    # Minimum score of a detection.
    prediction.min_score = 0.25
    # NMS suppresses a box above this IoU with a higher-scoring box of its class.
    prediction.max_iou = 0.45
    # Maximum number of detections per image, in prediction and in evaluation.
    prediction.max_boxes = 300
    # Images per batch on an accelerator, in prediction and in evaluation. A CPU always uses 1.
    prediction.batch_size = 16
    # Dtype of the network in prediction and in evaluation: `float32`, `float16` or `bfloat16`.
    prediction.precision = "float32"

    # The grouping of a video's detections into events.
    config.events = events = ConfigDict()
    # Names of the classes that produce events. Empty selects all classes.
    events.classes = ()
    # Minimum total time for which a class must be detected to form an event, in seconds.
    events.min_s = 0.3
    # Maximum gap between detections within one event, in seconds.
    events.max_gap_s = 0.5

    # The settings of plug-ins. This section accepts any key, and each plug-in receives the keys
    # that its signature names.
    config.options = ConfigDict()
    config.lock().options.unlock()
    return config


_CHOICES = {
    "task": ("detect",),
    "model.version": (*LAYER_TABLES, ""),
    "model.attention_mode": ("replace", "add"),
    "model.anchors": ("fit", "keep"),
    "train.optimiser": ("sgd", "adamw"),
    "train.precision": ("auto", "float32", "bfloat16"),
    "prediction.precision": ("float32", "float16", "bfloat16"),
}
# The numeric settings, grouped by their inclusive range.
_KEYS_BY_RANGE: dict[tuple[float, float], tuple[str, ...]] = {
    (0, 2**31 - 1): ("seed", "data.split_seed"),
    (2 * STRIDES[-1], _MAX_IMAGE_SIZE): ("data.size",),
    (0.01, 0.9): ("data.val_share",),
    (0, 4): ("model.width", "model.depth"),
    (1, 100_000): (
        *("model.attention_kernel", "model.attention_reduction", "train.epochs"),
        *("train.batch_size", "evaluation.every_epochs", "prediction.max_boxes"),
        "prediction.batch_size",
    ),
    (0, 100_000): (
        *("data.memory_gb", "train.warmup_epochs", "events.min_s", "events.max_gap_s"),
        *("loss.box", "loss.objectness", "loss.classes", "train.weight_decay"),
    ),
    (1e-12, 100_000): ("train.learning_rate",),
    (0, HEAD_LAYER_INDEX): ("train.frozen_layers",),
    (0, 0.999_999): ("train.momentum", "train.ema_decay"),
    (0, 1): (
        *("train.final_rate", "train.plain_share", "augment.mosaic", "augment.flip"),
        *("augment.hue", "augment.saturation", "augment.brightness", "augment.noise"),
        *("evaluation.min_score", "evaluation.max_iou", "augment.translation"),
        *("prediction.min_score", "prediction.max_iou"),
    ),
    (1.1, 4): ("loss.max_ratio",),  # A decoded box is at most 4 times the size of its anchor.
    (0, 0.4): ("augment.crop",),
    (0, 0.9): ("augment.scale",),
    (0, 180): ("augment.rotation_deg",),
}


def validate_config(config: ConfigDict, plugins: Plugins | None = None) -> None:
    """Raises `InputError` for the first invalid setting in `config`.

    A plug-in's name is valid if it is a key of `plugins`, or has the form of a reference.
    """
    constraints = chain(_evaluate_constraints(config), _evaluate_names(config, plugins or {}))
    for key, is_satisfied, requirement in constraints:
        if not is_satisfied:
            raise InputError(f"{key} is {config[key]!r}, but must be {requirement}")
    if (model := config.model).version:
        validate_attention_layers(model.attention_at, model.attention_mode, model.version)


def _evaluate_names(config: ConfigDict, plugins: Plugins) -> Iterator[tuple[str, bool, str]]:
    """Like `_evaluate_constraints`, for the settings that name a built-in or a plug-in."""
    for key, names, built_ins, quantifier in (
        ("model.attention_form", [config.model.attention_form], ATTENTION_BLOCKS, "one of"),
        ("model.attention_per_layer", config.model.attention_per_layer, ATTENTION_BLOCKS, "among"),
        ("loss.box_form", [config.loss.box_form], BOX_LOSSES, "one of"),
    ):
        is_valid = all(name in {*built_ins, *plugins} or is_reference(str(name)) for name in names)
        yield key, is_valid, f"{quantifier} {', '.join(built_ins)}, or a plug-in as FILE.py:NAME"


def _evaluate_constraints(config: ConfigDict) -> Iterator[tuple[str, bool, str]]:
    """Yields each constraint's key, whether it is satisfied, and its description."""
    for key, choices in _CHOICES.items():
        yield key, config[key] in choices, f"one of {', '.join(filter(None, choices))}"
    for (min_value, max_value), keys in _KEYS_BY_RANGE.items():
        for key in keys:
            is_valid = type(config[key]) in (int, float) and min_value <= config[key] <= max_value
            yield key, is_valid, f"from {min_value} to {max_value}"
    yield "data.size", config.data.size % STRIDES[-1] == 0, f"a multiple of {STRIDES[-1]}"
    classes, model = config.data.classes, config.model
    yield "data.classes", len(set(classes)) == len(classes), "free of duplicates"
    yield "model.attention_kernel", model.attention_kernel % 2 == 1, "odd"
    if forms := model.attention_per_layer:
        layers = model.attention_at
        yield "model.attention_at", len(set(layers)) == len(layers), "free of duplicates"
        requirement = f"one form for each layer of model.attention_at, which is {layers!r}"
        yield "model.attention_per_layer", len(forms) == len(layers), requirement
    if not (model.version and model.width and model.depth):
        yield "model.weights", model.weights != "", "a YOLOv5 .pt file or a run directory"
