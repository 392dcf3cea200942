"""Opens a command's dataset, and keeps a model's training images out of its evaluation."""

from dataclasses import replace

from ml_collections import ConfigDict

from detect.data.dataset import Dataset, Split, open_dataset
from launch.cache import get_cache_directory
from launch.errors import UsageError
from launch.progress import log_message, log_warnings


def open_dataset_with_warnings(settings: ConfigDict) -> Dataset:
    """Returns the dataset that `config.data` describes, and prints its first warnings."""
    dataset = open_dataset(settings, get_cache_directory())
    log_warnings(list(map(str, dataset.warnings)), listing_command="roadjax detect inspect")
    return dataset


def count_trained_images(split: Split, trained_fingerprints: set[str]) -> int:
    """Returns how many images of `split` have one of `trained_fingerprints`."""
    return sum(fingerprint in trained_fingerprints for fingerprint in split.fingerprints)


def exclude_trained_images(dataset: Dataset, trained_fingerprints: set[str]) -> Dataset:
    """Returns `dataset` without the val images that `model.weights` was trained on.

    Only an automatic val split is reduced, and only if it still has a box. Otherwise this warns.
    """
    val_split = dataset.splits.get("val")
    if not (val_split and (trained_count := count_trained_images(val_split, trained_fingerprints))):
        return dataset
    overlap = f"model.weights was trained on {trained_count} of the {len(val_split)} val images"
    unseen_split = val_split.exclude_images(trained_fingerprints)
    if dataset.holdout_pool and any((~truth.crowd).any() for truth in unseen_split.ground_truths):
        log_message(f"{overlap}, so validation excludes them")
        return replace(dataset, splits=dataset.splits | {"val": unseen_split})
    log_message(
        f"warning: {overlap}, so the scores will be too high; give a val split of new images"
    )
    return dataset


def select_evaluation_split(dataset: Dataset, name: str, trained_fingerprints: set[str]) -> Split:
    """Returns the split `name`, and warns if the model was trained on some of its images.

    For data without a val split, "val" denotes every image that the model was not trained on.
    """
    if name == "val" and dataset.holdout_pool:
        if not (unseen_split := dataset.holdout_pool.exclude_images(trained_fingerprints)):
            raise UsageError("the model was trained on all of these images; give other data")
        log_message(
            f"the data has no val split, so evaluation uses the {len(unseen_split)} images that "
            "the model was not trained on"
        )
        return unseen_split
    split = dataset.split(name)
    if trained_count := count_trained_images(split, trained_fingerprints):
        log_message(
            f"warning: the model was trained on {trained_count} of these {len(split)} images"
        )
    return split
