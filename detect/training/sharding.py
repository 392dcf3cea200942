"""Data parallelism: the state is replicated, and each batch is sharded across all devices."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from detect.errors import InputError


def _create_sharding(*axis_names: str) -> NamedSharding:
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec(*axis_names))


def get_local_batch_slice(batch_size: int) -> slice:
    """Returns the rows of each global batch that belong to this process's devices.

    Raises:
        InputError: `batch_size` is not a multiple of the device count.
    """
    if batch_size % jax.device_count():
        raise InputError(
            f"train.batch_size is {batch_size}, but must be a multiple of the "
            f"{jax.device_count()} devices"
        )
    shard_indices = _create_sharding("batch").addressable_devices_indices_map((batch_size,))
    bounds = [index[0].indices(batch_size)[:2] for index in shard_indices.values() if index]
    return slice(min(bounds)[0], max(bounds)[1])


def shard_batch(local_batch: Any, batch_size: int) -> Any:
    """Returns a pytree of global arrays that are sharded along their first axis.

    Args:
        local_batch: Pytree of host arrays with the rows of `get_local_batch_slice(batch_size)`.
        batch_size: Number of rows in the global batch.
    """
    sharding = _create_sharding("batch")
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(sharding, x, (batch_size, *x.shape[1:])),
        local_batch,
    )


def replicate_tree(tree: Any) -> Any:
    """Returns `tree` replicated on every device. Every process must pass the same values."""
    if jax.process_count() == 1:
        return jax.device_put(tree, _create_sharding())
    host_tree = jax.tree.map(np.asarray, tree)  # `device_put` would compare each leaf across hosts.
    return jax.make_array_from_process_local_data(_create_sharding(), host_tree)
