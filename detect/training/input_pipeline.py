"""The host side of the input pipeline: shuffling, decoding, resizing and padding."""

from collections.abc import Iterator
from functools import lru_cache

import grain
import jax
import jax.numpy as jnp
import numpy as np
from more_itertools import sliding_window

from detect.data.dataset import Split
from detect.data.images import resize_long_side
from detect.training import sharding
from detect.training.augmentation import MOSAIC_TILE_COUNT, SourceImages
from detect.training.loss import Targets

_BOX_SLOT_MULTIPLE = 4  # datasets with similar maximum box counts share one compiled step
_CHANNEL_COUNT = 4  # RGB and a padding byte


def infer_batch_shapes(size: int, batch_size: int) -> tuple[SourceImages, ...]:
    """Returns `InputPipeline.get_batches` as `ShapeDtypeStruct`s, for images with few boxes."""

    def create_batch() -> SourceImages:
        box_shape = (batch_size, _BOX_SLOT_MULTIPLE)
        targets = Targets(
            jnp.zeros((*box_shape, 4)), jnp.zeros(box_shape, int), jnp.zeros(box_shape, bool)
        )
        pixels = jnp.zeros((batch_size, size, size, _CHANNEL_COUNT), jnp.uint8)
        return SourceImages(pixels, jnp.zeros((batch_size, 2), int), targets)

    return (jax.eval_shape(create_batch),) * MOSAIC_TILE_COUNT


class InputPipeline:
    """An infinite, seeded sequence of batches, with random access by step.

    Args:
        split: The training images, which are shuffled again for each pass.
        size: Side of the square that each image is resized and padded to, in pixels.
        batch_size: Images per batch, over all devices.
        seed: Seed of the shuffling.
        memory_gb: Capacity of the in-memory cache of resized images.
    """

    def __init__(
        self, split: Split, size: int, batch_size: int, seed: int, memory_gb: float
    ) -> None:
        self._split, self._size, self._batch_size = split, size, batch_size
        max_box_count = max(np.sum(~truth.crowd) for truth in split.ground_truths)
        self._slot_count = int(max_box_count // _BOX_SLOT_MULTIPLE + 1) * _BOX_SLOT_MULTIPLE
        cache_size = int(memory_gb * 1e9 / (_CHANNEL_COUNT * size * size))
        self._load_cached_example = lru_cache(cache_size)(self._load_example)
        indices = grain.MapDataset.range(len(split)).shuffle(seed).repeat()
        self._batch_indices = indices.batch(batch_size, batch_fn=list)

    def get_batches(self, step: int) -> tuple[SourceImages, ...]:
        """Returns the `MOSAIC_TILE_COUNT` consecutive batches of `step`, unsharded, on the host."""
        return tuple(map(self._load_batch, self._batch_indices[step : step + MOSAIC_TILE_COUNT]))

    def iter_batches(self, start: int, stop: int) -> Iterator[tuple[SourceImages, ...]]:
        """Yields `get_batches(step)` for each step in [start, stop), sharded over the devices.

        Consecutive steps share all but one batch, so each batch is loaded and transferred once.
        """
        local_slice = sharding.get_local_batch_slice(self._batch_size)
        batches = (
            self._batch_indices[start : stop + MOSAIC_TILE_COUNT - 1]
            .map(lambda indices: self._load_batch(indices[local_slice]))
            .map(lambda batch: sharding.shard_batch(batch, self._batch_size))
        )
        read_options = grain.ReadOptions(num_threads=8, prefetch_buffer_size=8)
        return sliding_window(batches.to_iter_dataset(read_options), MOSAIC_TILE_COUNT)

    def _load_batch(self, indices: list[int]) -> SourceImages:
        examples = map(self._load_cached_example, indices)
        return jax.tree.map(lambda *arrays: np.stack(arrays), *examples)

    def _load_example(self, index: int) -> SourceImages:
        truth = self._split.ground_truths[index]
        image = resize_long_side(self._split.picture(index), self._size)
        pixels = np.zeros((self._size, self._size, _CHANNEL_COUNT), np.uint8)
        pixels[: image.height, : image.width] = np.asarray(image.convert("RGBX"))
        boxes_xyxy = truth.boxes_xyxy[~truth.crowd] * np.tile(image.size / truth.size_wh, 2)
        padding = (0, self._slot_count - len(boxes_xyxy))
        # Plain tuples, because the records' fields are annotated as JAX arrays.
        target_arrays: tuple = (
            np.pad(boxes_xyxy.astype(np.float32), (padding, (0, 0))),
            np.pad(truth.classes[~truth.crowd].astype(np.int32), padding),
            np.arange(self._slot_count) < len(boxes_xyxy),
        )
        fields: tuple = (pixels, np.array(image.size, np.int32), Targets(*target_arrays))
        return SourceImages(*fields)
