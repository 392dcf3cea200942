"""Finds near-duplicate images: resized, mirrored or rotated copies, and frames of one video.

The similarity of two images is the cosine similarity of their grayscale thumbnails' gradients.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from more_itertools import map_reduce
from natsort import index_natsorted
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_THUMBNAIL_SIDE = 9
_DUPLICATE_THRESHOLD = 0.85  # unrelated photographs have a similarity below 0.75
_CONSECUTIVE_THRESHOLD = 0.6  # for files that are consecutive by name in one directory
_MAX_IMAGES_FOR_SYMMETRIES = 20_000  # larger sets are not searched for mirrored or rotated copies
_MAX_BLOCK_SIZE = 2**24  # elements of the similarity matrix in memory
_ROBOFLOW_VARIANT_SUFFIX = re.compile(r"\.rf\.[0-9a-zA-Z]{20,}$")


class NearestNeighbors(NamedTuple):
    """The most similar reference image of each query image."""

    indices: Int[np.ndarray, " queries"]
    similarities: Float[np.ndarray, " queries"]

    @property
    def is_duplicate(self) -> Bool[np.ndarray, " queries"]:
        return self.similarities >= _DUPLICATE_THRESHOLD


def compute_thumbnail(image: Image.Image) -> UInt8[np.ndarray, "side side"]:
    """Returns the square grayscale thumbnail by which `image` is compared with others."""
    size_wh = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    thumbnail = image.resize(size_wh, Image.Resampling.BILINEAR, reducing_gap=2.0)
    return np.asarray(thumbnail.convert("L"))


def find_nearest_neighbors(
    queries: UInt8[np.ndarray, "queries side side"],
    references: UInt8[np.ndarray, "references side side"],
) -> NearestNeighbors:
    """Returns, for each query thumbnail, the index and similarity of the nearest reference."""
    blocks = [
        (similarities.argmax(axis=1), similarities.max(axis=1))
        for _, similarities in _iter_similarity_blocks(queries, references)
    ]
    return NearestNeighbors(*map(np.concatenate, zip(*blocks, strict=True)))


def cluster_duplicates(
    thumbnails: UInt8[np.ndarray, "images side side"], paths: Sequence[str]
) -> list[list[int]]:
    """Returns the connected components of the near-duplicate graph that have several images.

    Args:
        thumbnails: The result of `compute_thumbnail` for each image.
        paths: Each image's path. Consecutive files in one directory are joined at a lower
            threshold, and Roboflow's variants of one source image are always joined.

    Returns:
        The image indices of each cluster, in the natural sort order of `paths`.
    """
    order = np.array(index_natsorted(paths))
    sorted_paths = [PurePath(paths[i]) for i in order.tolist()]
    features = _compute_gradient_features(thumbnails[order])
    directories = np.array([str(path.parent) for path in sorted_paths])
    source_names = np.array(
        [_ROBOFLOW_VARIANT_SUFFIX.sub("", path.stem) + path.suffix for path in sorted_paths]
    )
    is_similar = (features[1:] * features[:-1]).sum(axis=1) >= _CONSECUTIVE_THRESHOLD
    is_variant = source_names[1:] == source_names[:-1]
    is_linked = (directories[1:] == directories[:-1]) & (is_similar | is_variant)
    cluster_ids = _merge_clusters(
        np.arange(len(order)), order[1:][is_linked], order[:-1][is_linked]
    )
    for start, similarities in _iter_similarity_blocks(thumbnails, thumbnails):
        is_other_cluster = cluster_ids[start : start + len(similarities), None] != cluster_ids
        rows, columns = np.nonzero((similarities >= _DUPLICATE_THRESHOLD) & is_other_cluster)
        cluster_ids = _merge_clusters(cluster_ids, start + rows, columns)
    clusters = map_reduce(order.tolist(), cluster_ids.tolist().__getitem__)
    return [cluster for cluster in clusters.values() if len(cluster) > 1]


def _compute_gradient_features(
    thumbnails: UInt8[np.ndarray, "images side side"],
) -> Float[np.ndarray, "images features"]:
    """Normalizes the gradients, with a floor on the norm so that uniform images match nothing."""
    pixels = thumbnails.astype(np.float32)
    gradients = np.hstack([np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)])
    return gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), _THUMBNAIL_SIDE)


def _iter_similarity_blocks(
    queries: np.ndarray, references: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields (index of the first row, rows) of the queries × references similarity matrix."""
    views = [queries]
    if max(len(queries), len(references)) <= _MAX_IMAGES_FOR_SYMMETRIES:
        mirrored = queries[..., ::-1]
        views = [np.rot90(view, k, (1, 2)) for view in (queries, mirrored) for k in range(4)]
    reference_features = _compute_gradient_features(references).T
    row_count = max(_MAX_BLOCK_SIZE // len(references), 1)
    for start in range(0, len(queries), row_count):
        features, *transformed_features = (
            _compute_gradient_features(view[start : start + row_count]) for view in views
        )
        similarities = features @ reference_features
        for features in transformed_features:
            np.maximum(similarities, features @ reference_features, out=similarities)
        yield start, similarities


def _merge_clusters(
    cluster_ids: np.ndarray, first_indices: np.ndarray, second_indices: np.ndarray
) -> np.ndarray:
    """Returns each image's cluster id after joining the clusters of each pair of images."""
    edges = cluster_ids[first_indices], cluster_ids[second_indices]
    adjacency = coo_array((np.ones(len(first_indices), bool), edges), (len(cluster_ids),) * 2)
    return connected_components(adjacency, directed=False)[1][cluster_ids]
