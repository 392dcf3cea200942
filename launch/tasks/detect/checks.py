"""Validates a detection config against its labels and weights, without reading any image."""

from collections.abc import Callable
from functools import cache, partial

from ml_collections import ConfigDict

from detect.data.dataset import select_classes
from detect.data.formats.discovery import read_labels
from launch.plugins import list_references, load_plugins
from launch.task import StateReader
from launch.tasks.detect.models import (
    load_initial_weights,
    load_weights_without_backend,
    resolve_trained_architecture,
)


def create_config_checker(read_state: StateReader) -> Callable[[ConfigDict], None]:
    """Returns a function that raises `InputError` for an invalid config.

    The function reads each dataset and weights file once, however many configs name it.

    Args:
        read_state: Reads a run's checkpoint without initializing a JAX backend.
    """
    read_cached_labels = cache(read_labels)
    load_cached_weights = cache(partial(load_weights_without_backend, read_state=read_state))

    def check_config(config: ConfigDict) -> None:
        select_classes(config.data, read_cached_labels(config.data.path))
        resolve_trained_architecture(config, load_cached_weights(config.model.weights))

    return check_config


def trace_config(config: ConfigDict) -> None:
    """Raises the error that the network or one training step of `config` would raise."""
    pretrained = load_initial_weights(config.model.weights)
    architecture = resolve_trained_architecture(config, pretrained)
    if list_references(config) or (
        pretrained and pretrained.architecture.width != architecture.width
    ):
        from detect.experiment import trace_shapes

        # Plug-ins do not receive the classes, so any class count gives the same errors.
        trace_shapes(config, ("object",), pretrained, load_plugins(config))
