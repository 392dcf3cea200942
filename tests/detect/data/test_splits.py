import numpy as np
import pytest

from detect.data.splits import select_holdout


@pytest.mark.parametrize("seed", range(40))
def test_neither_split_is_empty_and_only_a_dominant_cluster_is_divided(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 1, 2, 5, 40], rng.integers(2, 9))
    clusters = [[f"{i} {j}" for j in range(size)] for i, size in enumerate(sizes)]
    images, fraction = [image for cluster in clusters for image in cluster], rng.uniform(0.05, 0.6)
    duplicate_clusters = [cluster for cluster in clusters if len(cluster) > 1]
    holdout = select_holdout(images, duplicate_clusters, fraction, seed)
    assert 0 < len(holdout.fingerprints) < len(images)
    divided_clusters = [
        cluster for cluster in clusters if 0 < len(holdout.fingerprints & {*cluster}) < len(cluster)
    ]
    assert len(divided_clusters) == holdout.divides_cluster
    assert all(len(cluster) > len(images) * (1 - fraction / 2) for cluster in divided_clusters)
