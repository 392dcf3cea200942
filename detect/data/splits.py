"""Selects the validation images of a dataset that has no `val` split."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple


class Holdout(NamedTuple):
    """The images that are held out for validation."""

    fingerprints: set[str]
    divides_cluster: bool  # if so, train and val contain near-duplicates of each other


def is_distinct_split(fingerprints: Sequence[str], train_fingerprints: Sequence[str]) -> bool:
    """Returns whether a split is non-empty and lacks at least one training image.

    Some datasets give one directory for every split, which is equivalent to giving only train.
    """
    return bool(fingerprints) and not {*train_fingerprints} <= {*fingerprints}


def select_holdout(
    fingerprints: Sequence[str],
    duplicate_clusters: Sequence[Sequence[str]],
    fraction: float,
    seed: int,
) -> Holdout:
    """Returns about `fraction` of the images, keeping each duplicate cluster in one split.

    If the other clusters give less than half of the target count, the end of the largest cluster
    is held out as well.

    Args:
        fingerprints: Content hash of each image.
        duplicate_clusters: Fingerprints of each cluster of near-duplicates, in file name order.
        fraction: Target fraction of the distinct images, in (0, 1).
        seed: Seed of the selection.
    """

    def hash_to_uniform(cluster: Sequence[str]) -> float:
        digest = hashlib.sha256(f"{seed} {min(cluster)}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    images = {*fingerprints}
    target_count = fraction * len(images)
    clusters = [
        [*dict.fromkeys(image for image in cluster if image in images)]
        for cluster in duplicate_clusters
    ]
    clusters += [[image] for image in images.difference(*clusters)]
    clusters = sorted(filter(None, clusters), key=hash_to_uniform)
    # A singleton is assigned by its hash alone, so adding images does not reassign it.
    held_out = {
        cluster[0]
        for cluster in clusters[:-1]
        if len(cluster) == 1 and hash_to_uniform(cluster) < fraction
    }
    for cluster in clusters:
        if 1 < len(cluster) < len(images) and len(held_out) + len(cluster) / 2 < target_count:
            held_out.update(cluster)
    *smaller_clusters, largest_cluster = sorted(clusters, key=len)
    for cluster in smaller_clusters:
        if len(held_out) < target_count / 2:
            held_out.update(cluster)
    if len(held_out) >= target_count / 2 or len(largest_cluster) == 1:
        return Holdout(held_out, divides_cluster=False)
    tail_count = min(max(round(target_count) - len(held_out), 1), len(largest_cluster) - 1)
    return Holdout(held_out | {*largest_cluster[-tail_count:]}, divides_cluster=True)
