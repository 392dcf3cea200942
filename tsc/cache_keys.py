"""Digests of values, controllers and source code, which are the keys of cached results."""

import hashlib
import inspect
import uuid
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import msgspec
import numpy as np

import tsc.arrays
import tsc.controllers
import tsc.data.episodes
import tsc.data.rule_spec
import tsc.flows
import tsc.model_kinds
import tsc.models
import tsc.network
import tsc.scenarios
import tsc.sensors
import tsc.signals
import tsc.simulator
import tsc.sumo
import tsc.zones
from roadjax_common.cache import compute_source_digest
from tsc.controllers.interface import Controller
from tsc.controllers.rules.interface import BoundRule

# The code that determines an episode of a rule-based controller. It excludes the models and the
# algorithm, so editing a cost or a Q-network does not invalidate a dataset.
_EPISODE_MODULES = (
    *(tsc.network, tsc.zones, tsc.flows, tsc.signals, tsc.sensors, tsc.simulator),
    *(tsc.arrays, tsc.data.episodes, tsc.data.rule_spec, tsc.controllers),
    *(tsc.scenarios, tsc.sumo),
)


def compute_digest(value: object) -> str:
    """Returns 24 hex digits, equal in any process for equal dataclasses, containers and arrays.

    Run directories store these digests, so the encoding is part of their format.
    """
    encoded = msgspec.json.encode(value, enc_hook=_describe_array, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:24]


def compute_code_digest(*extra_modules: ModuleType) -> str:
    """Returns a digest of the source that simulates episodes, and of `extra_modules`."""
    return compute_source_digest(*_EPISODE_MODULES, *extra_modules)


def is_rule_based(controller: Controller) -> bool:
    """Returns whether the controller's behavior is determined by built-in code with no model."""
    return _compute_policy_digest(controller, _EPISODE_MODULES) is not None


def is_cacheable(controller: Controller, mask_rules: Sequence[BoundRule]) -> bool:
    """Returns whether episodes of `controller` with `mask_rules` have a repeatable provenance."""
    value = controller.policy, controller.programs, tuple(mask_rules)
    return _compute_value_digest(value, (*_EPISODE_MODULES, tsc.models)) is not None


def compute_recording_digest(mask_rules: Sequence[BoundRule]) -> str:
    """Returns a digest of the source that records episodes with `mask_rules`.

    If a rule is not built in, the digest is new on every call, as in `compute_controller_digest`.
    """
    is_built_in = _compute_value_digest(tuple(mask_rules), _EPISODE_MODULES) is not None
    return compute_code_digest() if is_built_in else uuid.uuid4().hex


def compute_controller_digest(controller: Controller) -> str:
    """Returns a digest of the controller's programs and its policy's parameters.

    A policy from outside `tsc` can depend on anything, so it gets a new random digest on every
    call, and never matches a cache entry.
    """
    if digest := _compute_policy_digest(controller, _EPISODE_MODULES):
        return digest
    if digest := _compute_policy_digest(controller, (*_EPISODE_MODULES, tsc.models)):
        return compute_digest((digest, compute_code_digest(tsc.models, tsc.model_kinds)))
    return uuid.uuid4().hex


class _OpaqueValueError(Exception):
    """A value's behavior is not determined by its data and by the digested source."""


def _compute_policy_digest(controller: Controller, modules: Sequence[ModuleType]) -> str | None:
    """Returns None if the policy refers to a function or class defined outside `modules`."""
    return _compute_value_digest((controller.policy, controller.programs), modules)


def _compute_value_digest(value: object, modules: Sequence[ModuleType]) -> str | None:
    paths = [Path(getattr(module, "__path__", [inspect.getfile(module)])[0]) for module in modules]
    try:
        return compute_digest(_describe_value(value, paths))
    except _OpaqueValueError, RecursionError:  # a closure can refer to itself
        return None


def _describe_value(value: Any, source_paths: Sequence[Path]) -> object:
    """Returns JSON data that identifies `value`, given the source code under `source_paths`."""
    describe, value_type = partial(_describe_value, source_paths=source_paths), type(value)
    if value is None or value_type in (bool, int, float, str, bytes, slice, range):
        return repr(value)
    if isinstance(value, np.generic) or (value_type is np.ndarray and not value.dtype.hasobject):
        return _describe_array(np.asarray(value))
    if value_type in (tuple, list):
        return list(map(describe, value))
    if value_type in (set, frozenset):
        return sorted(compute_digest(describe(item)) for item in value)
    if value_type is dict:
        return describe(list(value.items()))
    if value_type is partial:
        return describe((value.func, value.args, value.keywords))
    if value_type is FunctionType:
        code = value.__code__
        _require_source_in(code.co_filename, source_paths)
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        arguments = describe((captured, value.__defaults__, value.__kwdefaults__))
        return code.co_qualname, code.co_firstlineno, code.co_code, arguments
    _require_source_in(getattr(inspect.getmodule(value_type), "__file__", None), source_paths)
    if is_dataclass(value_type):
        members = [getattr(value, field.name) for field in fields(value) if field.compare]
    elif isinstance(value, tuple):  # a NamedTuple
        members = list(value)
    elif isinstance(value, Enum):
        members = [value.value]
    else:
        raise _OpaqueValueError
    return value_type.__qualname__, describe(members)


def _require_source_in(filename: str | None, source_paths: Sequence[Path]) -> None:
    if not (filename and any(map(Path(filename).is_relative_to, source_paths))):
        raise _OpaqueValueError


def _describe_array(array: np.ndarray) -> tuple:
    contents = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
    return array.dtype.str, array.shape, contents
