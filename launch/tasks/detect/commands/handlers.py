"""The `roadjax detect` commands. Each `run_*` returns a JSON document and the text output.

Imports that load JAX are deferred, so that `--help` and errors in the flags are fast.
"""

import importlib.util
from argparse import Namespace
from pathlib import Path

from ml_collections import ConfigDict

from launch.errors import UsageError, require_empty_directory, require_new_file
from launch.performance import reuse_freed_memory
from launch.progress import log_message
from launch.tasks.detect.commands import tables
from launch.tasks.detect.setting_effects import SPLIT_KEYS
from roadjax_common.files import write_atomically

_PAPER_CLASS_COUNT = 2


def check_input_files(config: ConfigDict) -> None:
    """Raises `InputError` if `data.path` or `model.weights` names a missing or unusable file."""
    from detect.data.formats.discovery import require_data_path
    from detect.models.torch_pickle import require_weights_file

    require_data_path(config.data.path)
    if config.model.weights and not (path := Path(config.model.weights).expanduser()).is_dir():
        require_weights_file(path)


def run_inspect(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    """Validates and summarizes the dataset at `data.path`."""
    from launch.tasks.detect.commands.inspect_dataset import inspect_dataset

    if flags.out:
        require_empty_directory(flags.out)
    result = inspect_dataset(config.data.path, flags.out)
    return result, tables.format_inspection(result)


def run_summary(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    """Counts the parameters and FLOPs of the model that `config` describes."""
    from detect.data.formats.discovery import read_labels
    from detect.models.summary import summarize_model
    from detect.models.weights import resolve_architecture
    from detect.models.yolov5 import create_model
    from launch.plugins import load_plugins
    from launch.tasks.detect.models import load_attention_plugins, load_initial_weights

    pretrained = load_initial_weights(config.model.weights)
    classes = config.data.classes or (config.data.path and read_labels(config.data.path).classes)
    classes = classes or (pretrained.classes if pretrained else ())
    architecture = resolve_architecture(config.model, pretrained)
    if config.model.attention_at:
        plugins = load_plugins(config)
    else:  # any attention blocks are those of `model.weights`
        plugins = load_attention_plugins(Path(config.model.weights).expanduser(), architecture)
    model = create_model(architecture, len(classes) or _PAPER_CLASS_COUNT, plugins)
    result = summarize_model(model, config.data.size)
    return result, tables.format_summary(result)


def run_evaluate(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    """Evaluates `--model` on one split of the dataset at `data.path`."""
    if flags.split != "train" and (keys := [key for key in SPLIT_KEYS if key in flags.overrides]):
        raise UsageError(
            f"--config.{keys[0]} has no effect, because --split={flags.split} does not use the "
            "automatic split; remove it"
        )
    reuse_freed_memory()
    from detect.evaluation.metrics import score
    from launch.tasks.detect import datasets
    from launch.tasks.detect.lineage import read_training_images
    from launch.tasks.detect.models import load_detector

    detector = load_detector(flags.model, config, flags.overrides)
    dataset = datasets.open_dataset_with_warnings(config.data)
    trained_fingerprints, _ = read_training_images(flags.model)
    split = datasets.select_evaluation_split(dataset, flags.split, trained_fingerprints)
    result = score(detector, split) | {"data": config.data.path, "split": flags.split}
    result["trained_on_images"] = datasets.count_trained_images(split, trained_fingerprints)
    if unscored_classes := result["unscored_classes"]:
        log_message(
            f"warning: the model has no class {', '.join(unscored_classes)}, so the metrics "
            "exclude it"
        )
    if flags.out:
        from launch.tasks.detect.training import save_score_figures

        flags.out.mkdir(parents=True, exist_ok=True)
        save_score_figures(result, flags.out)
    return result, tables.format_scores(result)


def run_predict(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    """Runs `--model` on an image, a directory of images, a video or a camera."""
    from detect.data.files import IMAGE_SUFFIXES

    require_empty_directory(flags.out)
    reuse_freed_memory()
    source = flags.source
    if source.is_dir() or (source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES):
        return _run_predict_on_images(config, flags)
    return _run_predict_on_video(config, flags)


def run_export(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    """Writes `--model` as a float32 ONNX file."""
    require_new_file(flags.out, (".onnx",))
    if not importlib.util.find_spec("jax2onnx"):
        raise UsageError("export needs the onnx extra; install roadjax[onnx]")
    from launch.tasks.detect.models import load_detector

    config.prediction.precision = "float32"
    detector = load_detector(flags.model, config, {*flags.overrides, "prediction.precision"})
    from detect.inference.onnx_export import build_onnx_metadata, convert_to_onnx

    serialized_model = convert_to_onnx(detector).SerializeToString()
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(flags.out, serialized_model)
    metadata = build_onnx_metadata(detector)
    lines = [f"Model: {flags.out}", *(f"{name}: {value}" for name, value in metadata.items())]
    return {"path": str(flags.out), "metadata": metadata}, "\n".join(lines)


def _run_predict_on_images(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    if key := next((key for key in flags.overrides if key.startswith("events.")), None):
        raise UsageError(f"--config.{key} has no effect, because {flags.source} is not a video")
    from launch.tasks.detect.commands.prediction import plan_output_paths, predict_images
    from launch.tasks.detect.models import load_detector

    output_paths = plan_output_paths(flags.source, flags.out)
    detector = load_detector(flags.model, config, flags.overrides)
    result = predict_images(detector, output_paths, flags.out)
    return result, f"{tables.format_detection_counts(result)}\nWritten to {flags.out}"


def _run_predict_on_video(config: ConfigDict, flags: Namespace) -> tuple[dict, str]:
    from detect.video.reader import Video
    from detect.video.sources import resolve_source

    with Video(resolve_source(flags.source)) as video:
        from launch.tasks.detect.commands.predict_video import predict_video
        from launch.tasks.detect.models import load_detector

        detector = load_detector(flags.model, config, flags.overrides)
        result = predict_video(detector, video, flags.out)
    return result, f"{tables.format_events(result)}\n\nWritten to {flags.out}"
