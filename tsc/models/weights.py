"""A shared Q-network as one `.npz` file, and the pretrained weights that ship with roadjax."""

import zipfile
from pathlib import Path

import msgspec
import numpy as np
from flax import traverse_util

from roadjax_common.files import publish_atomically
from tsc.errors import InputError, require_format
from tsc.models.architecture import Architecture, Params

FORMAT = 1
_PRETRAINED_PATH = Path(__file__).parents[1] / "pretrained.npz"


def save_weights(path: Path, architecture: Architecture, params: Params) -> None:
    """Writes `architecture` as JSON, and each leaf of `params` under its slash-separated path."""
    arrays = traverse_util.flatten_dict(params, sep="/")
    encoded_architecture = msgspec.json.encode(architecture)
    with publish_atomically(path) as temporary_path:
        np.savez(temporary_path, format=FORMAT, architecture=encoded_architecture, **arrays)


def load_weights(source: str) -> tuple[Architecture, Params]:
    """Returns the architecture and the parameters, as NumPy arrays.

    Args:
        source: `pretrained`, or the path of a file from `save_weights`.
    """
    path = _PRETRAINED_PATH if source == "pretrained" else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"no weights at {path}; give pretrained, or a run's weights.npz")
    try:
        with np.load(path) as file:
            arrays = dict(file)
        require_format(path, "weights", int(arrays.pop("format")), FORMAT)
        architecture = msgspec.json.decode(arrays.pop("architecture").item(), type=Architecture)
    except InputError:
        raise
    except EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile:
        raise InputError(f"{path} is damaged, or is not the weights.npz of a run") from None
    return architecture, traverse_util.unflatten_dict(arrays, sep="/")
