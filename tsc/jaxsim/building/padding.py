"""Pads scenarios to common shapes, so that different networks can share a batch."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from tsc.arrays import pad_array
from tsc.errors import InputError
from tsc.jaxsim.records import FAR_M, ScenarioArrays
from tsc.signals.colors import RED

# By the path of a field. All other fields are padded with 0.
_PADDING_VALUES = {
    ".paths.hop_start_m": int(FAR_M),
    ".trips.origin_index": 2**30,  # sorts after every origin
    ".signals.phase_colors": RED,
}
_FIELDS_THAT_REPEAT_THEIR_END = (
    ".signals.min_green_steps",
    ".call_zone_index",
    ".call_sensor_index",
)


def stack_scenarios(scenarios: Sequence[ScenarioArrays]) -> ScenarioArrays:
    """Returns `scenarios` padded to the largest shapes, with a leading axis for `jax.vmap`.

    Padding changes no result. A padding signal has only phase 0, and a padding zone has no traffic;
    `signal_mask` and `zone_mask` are false for them. `Observation.network` is None.
    """
    slot_count = max(arrays.settings.slot_count for arrays in scenarios)
    settings = {
        arrays.settings._replace(slot_count=slot_count, network=None) for arrays in scenarios
    }
    if len(settings) > 1:
        raise InputError(
            "scenarios in one batch need the same step length, timing, faults and sensor inputs"
        )
    [common_settings] = settings
    unpadded = [replace(arrays, settings=common_settings) for arrays in scenarios]
    stacked = jax.tree.map_with_path(_stack_leaves, *unpadded)
    stacked.signals.phase_mask[..., 0] = True
    return jax.device_put(stacked)


def group_by_size(scenarios: Sequence[ScenarioArrays], max_ratio: float = 2.0) -> list[list[int]]:
    """Returns the indices of `scenarios` in buckets for `stack_scenarios`, smallest first.

    Within a bucket, no slot count exceeds `max_ratio` times another.
    """
    slot_counts = [arrays.settings.slot_count for arrays in scenarios]
    buckets: list[list[int]] = []
    for index in sorted(range(len(scenarios)), key=slot_counts.__getitem__):
        if not buckets or slot_counts[index] > max_ratio * slot_counts[buckets[-1][0]]:
            buckets.append([])
        buckets[-1].append(index)
    return buckets


def _stack_leaves(path: tuple, *leaves: jax.Array) -> np.ndarray:
    name, arrays = jax.tree_util.keystr(path), list(map(np.asarray, leaves))
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))

    def pad_leaf(array: np.ndarray) -> np.ndarray:
        if name in _FIELDS_THAT_REPEAT_THEIR_END:
            return np.pad(array, [(0, extra) for extra in np.subtract(shape, array.shape)], "edge")
        return pad_array(array, *shape, padding_value=_PADDING_VALUES.get(name, 0))

    return np.stack(list(map(pad_leaf, arrays)))
