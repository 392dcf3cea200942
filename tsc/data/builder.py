"""The tensorflow-datasets (TFDS) builder of a replay dataset."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tsc.data.episodes import Episode
from tsc.simulator import ObservationFeatures

FORMAT = 1


class _OfflineDatasetInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Skips the lookup in TFDS's cloud bucket, which also leaks a temporary directory."""


class SignalReplay(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One example per episode, with the fields of `Episode`. TFDS names the files for the class."""

    VERSION = tfds.core.Version(f"{FORMAT}.0.0")

    def __init__(self, episodes: Iterable[Episode], metadata: dict, data_dir: Path) -> None:
        episodes = iter(episodes)
        self._first_episode = next(episodes)
        self._episodes = chain([self._first_episode], episodes)
        self._replay_metadata = metadata
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        return _OfflineDatasetInfo(
            builder=self,
            description="SUMO episodes for traffic-signal control, collected by roadjax.",
            features=_infer_feature(_convert_to_example(self._first_episode)),
            metadata=tfds.core.MetadataDict(self._replay_metadata),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: object) -> dict:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict]]:
        return enumerate(map(_convert_to_example, self._episodes))


def write_episodes(episodes: Iterable[Episode], metadata: dict, parent_directory: Path) -> Path:
    """Writes one or more episodes under `parent_directory`, and returns the TFDS directory."""
    builder = SignalReplay(episodes, metadata, parent_directory)
    download_config = tfds.download.DownloadConfig(try_download_gcs=False)
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS prints the output directory
        builder.download_and_prepare(download_config=download_config)
    return Path(builder.data_dir)


def read_episodes(directory: Path, episode_count: int) -> Iterator[Episode]:
    """Yields the first `episode_count` episodes of a TFDS directory."""
    source = tfds.builder_from_directory(directory).as_data_source(split="train")
    for index in range(episode_count):
        example = source[index]
        features = ObservationFeatures(**example.pop("sensed")) if "sensed" in example else None
        yield Episode(**example, sensed=features)


def _convert_to_example(record: Episode | ObservationFeatures) -> dict:
    return {
        name: _convert_to_example(value) if isinstance(value, ObservationFeatures) else value
        for name, value in record._asdict().items()
        if value is not None
    }


def _infer_feature(value: Any) -> Any:
    if isinstance(value, dict):
        return tfds.features.FeaturesDict({key: _infer_feature(value[key]) for key in value})
    if not isinstance(value, np.ndarray):
        return np.int64
    # Uncompressed bytes, because ArrayRecord compresses each record.
    return tfds.features.Tensor(shape=value.shape, dtype=value.dtype, encoding="bytes")
