"""Digests of the files that a detection run reads, keyed as in `launch.runs.provenance`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from launch.cache import get_cache_directory
from launch.runs import run_files
from launch.runs.state_reader import read_state_in_subprocess
from launch.task import StateReader

if TYPE_CHECKING:
    from detect.models.weights import Weights

INPUT_KEYS = ("data.path", "model.weights")  # the settings that name inputs
# The source directory that an input's digest depends on, by label prefix. A dataset's digest is
# computed from the parsed boxes.
PARSER_DIRECTORIES = {"the data ": "detect/data/"}
_DIGEST_LENGTH = 24


def digest_weights(weights: Weights | None) -> str:
    """Returns a digest of the variables of `weights`, or "" for None."""
    from flax import serialization

    if weights is None:
        return ""
    return hashlib.sha256(serialization.to_bytes(weights.variables)).hexdigest()[:_DIGEST_LENGTH]


def label_digests(
    settings: Mapping[str, Any] | ConfigDict, data_digest: str, weights_digest: str
) -> dict[str, str]:
    """Returns the non-empty digests by their stored labels, omitting synthetic and catalog data."""
    data_path, weights_path = (settings[key] for key in INPUT_KEYS)
    is_built_in = data_path.startswith(("synthetic:", "tfds:"))
    digests = {
        f"the data {data_path} (images, labels or splits)": "" if is_built_in else data_digest,
        f"the weights {weights_path}": weights_digest,
    }
    return {label: digest for label, digest in digests.items() if digest}


def digest_inputs(
    config: ConfigDict, read_state: StateReader = read_state_in_subprocess
) -> dict[str, str]:
    """Returns the current digest of each input that exists, by label.

    Args:
        config: A detection config.
        read_state: Reads the checkpoint, if `model.weights` names a run directory.
    """
    data_digest = weights_digest = ""
    if Path(config.data.path).expanduser().exists():
        from detect.data.dataset import open_dataset

        data_digest = open_dataset(config.data, get_cache_directory()).digest
    if config.model.weights and Path(config.model.weights).expanduser().exists():
        from launch.tasks.detect.models import load_weights_without_backend

        weights = load_weights_without_backend(config.model.weights, read_state)
        weights_digest = digest_weights(weights)
    return label_digests(config, data_digest, weights_digest)


def recover_input_digests(run_directory: Path) -> dict[str, str]:
    """Returns the input digests of a run that stored only their concatenation, as `inputs`."""
    inputs = run_files.read_record(run_directory)["inputs"]
    settings = run_files.read_settings(run_directory)
    return label_digests(settings, inputs[:_DIGEST_LENGTH], inputs[_DIGEST_LENGTH:])
