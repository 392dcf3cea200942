"""Anchor boxes: COCO's defaults, their coverage of a dataset, and k-means fitting."""

from typing import Any

import chex
import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans

# Strides × anchors × (width, height), in pixels, for COCO at 640 px.
COCO_ANCHORS_WH = np.array(
    [
        [(10, 13), (16, 30), (33, 23)],
        [(30, 61), (62, 45), (59, 119)],
        [(116, 90), (156, 198), (373, 326)],
    ],
    np.float32,
)
_SAMPLE_COUNT = 20_000
# Relative standard deviation. It gives k-means nine clusters even if all boxes have one size.
_SIZE_JITTER = 0.02


def compute_size_ratios(
    sizes_wh: Float[Any, "boxes 2"], anchors_wh: Float[Any, "*anchor_axes 2"]
) -> Float[Any, "boxes anchors"]:
    """Returns max(w / anchor_w, anchor_w / w, h / anchor_h, anchor_h / h) per box and anchor.

    Args:
        sizes_wh: Box sizes, as a NumPy or JAX array.
        anchors_wh: Anchor sizes in the same unit. Their leading axes are flattened.
    """
    chex.assert_shape(sizes_wh, (None, 2))
    ratios = sizes_wh[:, None] / anchors_wh.reshape(-1, 2)
    return ratios.clip(min=1 / ratios).max(-1)


def compute_anchor_coverage(
    sizes_wh: Float[np.ndarray, "boxes 2"], anchors_wh: Float[np.ndarray, "3 3 2"], max_ratio: float
) -> float:
    """Returns the fraction of boxes that match an anchor. The loss ignores all other boxes.

    Args:
        sizes_wh: Box sizes, in pixels.
        anchors_wh: Anchor sizes for each stride, in pixels.
        max_ratio: A box matches an anchor if their size ratio is below this value.
    """
    return float(np.mean(compute_size_ratios(sizes_wh, anchors_wh).min(1) < max_ratio))


def fit_anchors(
    sizes_wh: Float[np.ndarray, "boxes 2"], scale_range: float
) -> Float[np.ndarray, "3 3 2"]:
    """Returns the k-means centroids of the log box sizes, as anchors in ascending order of area.

    Args:
        sizes_wh: Box sizes, in pixels.
        scale_range: Sizes are scaled by random factors in 1 ± `scale_range`, as in augmentation.
    """
    chex.assert_shape(sizes_wh, (None, 2))
    rng = np.random.default_rng(0)
    scales = rng.uniform(1 - scale_range, 1 + scale_range, (_SAMPLE_COUNT, 1))
    scales = scales * rng.normal(1, _SIZE_JITTER, (_SAMPLE_COUNT, 2))
    log_sizes = np.log(rng.choice(sizes_wh, _SAMPLE_COUNT) * scales)
    anchor_count = COCO_ANCHORS_WH.size // 2
    centroids, _ = kmeans(log_sizes, anchor_count, iter=3, seed=rng)
    centroids = np.resize(centroids, (anchor_count, 2))  # `kmeans` drops empty clusters.
    anchors_wh = np.exp(centroids[centroids.sum(1).argsort()])
    return anchors_wh.reshape(COCO_ANCHORS_WH.shape).astype(np.float32)
