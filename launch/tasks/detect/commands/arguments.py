"""The flags of the subcommands of `roadjax detect`."""

from typing import Any

from launch.arguments import (
    Command,
    CommandParser,
    add_command,
    add_config_flag,
    add_setting_flag,
    add_trust_flag,
    parse_path,
)
from launch.tasks.detect.commands import handlers

_DATA_HELP = "a dataset's directory, YAML or COCO JSON; tfds:NAME; or synthetic:cabins"
# Prefixes of the settings that each command reads, besides those that it has a flag for.
_SUMMARY_KEYS = (
    *("data.path", "data.size", "data.classes"),
    *("model.weights", "model.version", "model.width", "model.depth", "model.attention_"),
    "options.",
)
_EVALUATE_KEYS = (
    *("data.classes", "data.val_share", "data.split_seed"),
    *("evaluation.max_iou", "evaluation.min_score"),
    *("prediction.max_", "prediction.batch_size", "prediction.precision"),
)
_PREDICT_KEYS = ("prediction.", "events.")
_EXPORT_KEYS = ("prediction.max_", "prediction.min_score")


def add_commands(subparsers: Any) -> None:
    """Adds `inspect`, `summary`, `evaluate`, `predict` and `export`."""
    _add_inspect_command(subparsers)
    _add_summary_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_predict_command(subparsers)
    _add_export_command(subparsers)


def _add_inspect_command(subparsers: Any) -> None:
    command = Command(handlers.run_inspect, "detect", key_prefixes=())
    parser = add_command(subparsers, "inspect", "validate and summarize a dataset", command)
    parser.add_argument("config.data.path", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--out", type=parse_path, metavar="DIR", help="(default: in the cache)")


def _add_summary_command(subparsers: Any) -> None:
    command = Command(handlers.run_summary, "detect", _SUMMARY_KEYS)
    parser = add_command(subparsers, "summary", "count parameters and GFLOPs", command)
    add_config_flag(parser)
    add_trust_flag(parser)


def _add_evaluate_command(subparsers: Any) -> None:
    command = Command(handlers.run_evaluate, "detect", _EVALUATE_KEYS)
    parser = _add_model_command(subparsers, "evaluate", "evaluate a model on a dataset", command)
    parser.add_argument("config.data.path", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--split", default="val", help="train, val (the default), test or all")
    parser.add_argument("--out", type=parse_path, metavar="DIR", help="a directory for figures")


def _add_predict_command(subparsers: Any) -> None:
    command = Command(handlers.run_predict, "detect", _PREDICT_KEYS)
    parser = _add_model_command(subparsers, "predict", "detect objects and draw boxes", command)
    source_help = "an image, a directory of images, a video, or camera:0"
    parser.add_argument("source", type=parse_path, metavar="SOURCE", help=source_help)
    parser.add_argument(
        "--out", required=True, type=parse_path, metavar="DIR", help="a new directory"
    )


def _add_export_command(subparsers: Any) -> None:
    command = Command(handlers.run_export, "detect", _EXPORT_KEYS)
    parser = _add_model_command(subparsers, "export", "write a model as ONNX", command)
    parser.add_argument(
        "--out", required=True, type=parse_path, metavar="FILE.onnx", help="a new file"
    )


def _add_model_command(subparsers: Any, name: str, summary: str, command: Command) -> CommandParser:
    parser = add_command(subparsers, name, summary, command)
    model_help = "a run directory or a YOLOv5 .pt file"
    parser.add_argument("--model", required=True, type=parse_path, metavar="M", help=model_help)
    size_help = "an image's long side in pixels (default: the training size)"
    parser.add_argument("--size", dest="config.data.size", metavar="PX", help=size_help)
    add_setting_flag(parser, "--min-score", "prediction.min_score", "S", "confidence threshold")
    add_trust_flag(parser)
    return parser
