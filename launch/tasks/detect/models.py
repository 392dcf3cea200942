"""Loads weights and detectors from a run directory or a YOLOv5 `.pt` file."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from detect.inference.detector import Detector
from detect.models.architecture import Architecture
from detect.models.torch_checkpoint import read_pt
from detect.models.weights import Weights, resolve_architecture
from launch.errors import UsageError
from launch.plugins import load_stored_plugins
from launch.runs import run_files
from launch.runs.state_reader import read_state_in_subprocess
from launch.task import StateReader

DETECTOR_FILE = "detector.json"
# Prefixes of the settings that a command inherits from the run that `--model` names.
_INHERITED_KEY_PREFIXES = (
    *("data.val_share", "data.split_seed"),
    *("evaluation.", "prediction.", "events."),
)


@dataclass(frozen=True)
class DetectorMetadata:
    """The contents of `detector.json`: the fields of `Weights` that a checkpoint lacks."""

    architecture: Architecture
    classes: tuple[str, ...]
    size: int  # of an image's long side in training, in pixels


def load_weights(model: str | Path) -> Weights:
    """Returns the weights of a YOLOv5 `.pt` file, or the EMA weights of a run's last checkpoint."""
    path = Path(model).expanduser()
    if not path.is_dir():
        return read_pt(path)
    from launch.runs import checkpoints  # imports Orbax

    return _build_run_weights(path, checkpoints.load_trained_state(path, "detect"))


def load_initial_weights(weights_setting: str) -> Weights | None:
    """Returns the weights that the value of `model.weights` names, or None if it is empty."""
    return load_weights(weights_setting) if weights_setting else None


def load_weights_without_backend(
    weights_setting: str, read_state: StateReader = read_state_in_subprocess
) -> Weights | None:
    """Like `load_initial_weights`, but initializes no JAX backend in this process.

    Args:
        weights_setting: The value of `model.weights`.
        read_state: Reads the checkpoint, if `weights_setting` names a run directory.
    """
    if weights_setting and (path := Path(weights_setting).expanduser()).is_dir():
        return _build_run_weights(path, read_state(path, "detect"))
    return load_initial_weights(weights_setting)


def load_detector(
    model: Path, config: ConfigDict, overridden_keys: Container[str] = ()
) -> Detector:
    """Returns the model's detector, and updates `config` with the settings stored with the model.

    Args:
        model: A run directory or a YOLOv5 `.pt` file.
        config: A detection config. It is modified in place.
        overridden_keys: Settings whose value in `config` takes precedence over the stored one.
    """
    weights = load_weights(model)
    weights = replace(weights, plugins=load_attention_plugins(model, weights.architecture))
    stored_settings = {"data.size": weights.size}
    if model.is_dir():
        stored_settings |= {
            key: value
            for key, value in run_files.read_settings(model).items()
            if key.startswith(_INHERITED_KEY_PREFIXES)
        }
    config.update_from_flattened_dict(
        {key: value for key, value in stored_settings.items() if key not in overridden_keys}
    )
    return Detector(weights, config.data.size, config)


def load_attention_plugins(run_directory: Path, architecture: Architecture) -> dict[str, Callable]:
    """Returns the stored plug-ins that a run's network needs. Its box loss is not among them."""
    if not (architecture.attention and architecture.plugin_names):
        return {}
    has_one_form = isinstance(architecture.attention.form, str)
    key = "model.attention_form" if has_one_form else "model.attention_per_layer"
    return load_stored_plugins(run_directory, [key])


def resolve_trained_architecture(config: ConfigDict, pretrained: Weights | None) -> Architecture:
    """Returns the architecture of `config`, or raises `UsageError` if it inherits a plug-in.

    A run stores only the plug-ins that its config names, and could not be loaded without them.
    """
    architecture = resolve_architecture(config.model, pretrained)
    attention, names = architecture.attention, architecture.plugin_names
    if attention and names and not config.model.attention_at:
        forms = architecture.attention_forms
        raise UsageError(
            f"{config.model.weights} has the plug-in {', '.join(names)}, which fine-tuning "
            f"does not inherit; add --config.model.attention_at={','.join(map(str, forms))} "
            f"--config.model.attention_mode={attention.mode} "
            f"--config.model.attention_per_layer={','.join(forms.values())}, and that run's "
            "options and other attention settings"
        )
    return architecture


def _build_run_weights(run_directory: Path, state: dict) -> Weights:
    metadata = run_files.read_json(run_directory / DETECTOR_FILE, DetectorMetadata)
    anchors_wh = np.asarray(state["anchors_wh"])
    return Weights(**vars(metadata), anchors_wh=anchors_wh, variables=state["average"])
