"""Replay datasets on disk: a tensorflow-datasets directory in ArrayRecord format."""

import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from roadjax_common.files import TEMPORARY_PREFIX
from tsc.data.builder import FORMAT, SignalReplay, read_episodes, write_episodes
from tsc.data.episodes import Episode
from tsc.data.provenance import Provenance
from tsc.errors import InputError, require_format
from tsc.network.road_network import Network

METADATA_FILE = "metadata.json"


@dataclass(frozen=True)
class _Metadata:
    """The contents of `METADATA_FILE`."""

    format: int
    provenance: Provenance
    network: Network


@dataclass(frozen=True)
class Dataset:
    """A complete replay dataset on disk. Iterating over it reads its episodes in order."""

    path: Path
    provenance: Provenance
    network: Network

    def __len__(self) -> int:
        return len(self.provenance.seeds)

    def __iter__(self) -> Iterator[Episode]:
        try:
            yield from read_episodes(self.path, len(self))
        except Exception as error:  # TFDS and ArrayRecord raise many types for a damaged file
            raise _create_damage_error(self.path, str(error)) from error


def open_dataset(path: str | Path) -> Dataset:
    """Returns the dataset in the directory `path`, reading only its metadata. It needs no SUMO."""
    path = Path(path).expanduser()
    if not (path / METADATA_FILE).is_file():
        if any(path.glob(f"{SignalReplay.name}-*")):
            raise _create_damage_error(path, f"it has no {METADATA_FILE}")
        raise InputError(f"no replay dataset at {path}; create one with `roadjax tsc collect`")
    try:
        fields = msgspec.json.decode((path / METADATA_FILE).read_bytes(), type=dict)
        require_format(path, "dataset", fields.get("format"), FORMAT)
        if fields.get("format") != FORMAT:
            raise InputError(
                f"{path} is not a replay dataset; create one with `roadjax tsc collect`"
            )
        metadata = msgspec.convert(fields, _Metadata)
    except msgspec.DecodeError as error:
        raise _create_damage_error(path, str(error)) from None
    return Dataset(path, metadata.provenance, metadata.network)


def write_dataset(
    path: Path,
    episodes: Iterable[Episode],
    provenance: Provenance,
    network: Network,
    scratch_directory: Path,
) -> Dataset:
    """Writes a dataset, which `open_dataset` finds either complete or not at all.

    Args:
        path: The output directory, for which `is_available_directory` must hold.
        episodes: One episode for each of `provenance.seeds`.
        provenance: How the episodes were collected.
        network: The road network that they were simulated on.
        scratch_directory: Holds the files until the last episode is written.
    """
    metadata = msgspec.to_builtins(_Metadata(FORMAT, provenance, network))
    with tempfile.TemporaryDirectory(dir=scratch_directory) as staging_directory:
        _publish_dataset(write_episodes(episodes, metadata, Path(staging_directory)), path)
    return Dataset(path, provenance, network)


def is_available_directory(path: Path) -> bool:
    """Returns whether `path` is absent, empty, or left by an interrupted `write_dataset`."""
    if not path.is_dir():
        return not path.exists()
    if _list_temporary_directories(path, path) and not (path / METADATA_FILE).exists():
        return True
    return not any(path.iterdir())


def _publish_dataset(staged_path: Path, path: Path) -> None:
    """Moves a dataset to `path`.

    Unlike `publish_atomically`, this needs no lock beside a user's directory, and it fills an
    existing directory without replacing it, since that can be a mount point or a shell's cwd.
    """
    parent = path if path.exists() else path.parent
    temporary_directory = tempfile.mkdtemp(prefix=_get_temporary_prefix(path), dir=parent)
    try:
        # This move can copy between file systems. Only the renames that follow are atomic.
        moved_path = Path(shutil.move(staged_path, temporary_directory))
        if (path / METADATA_FILE).exists():
            raise InputError(
                f"another command wrote a dataset to {path} first; choose another directory"
            )
    except BaseException:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        raise
    if parent == path:
        # The metadata is renamed last, because its presence marks the dataset as complete.
        for file in sorted(moved_path.iterdir(), key=lambda file: file.name == METADATA_FILE):
            file.rename(path / file.name)
    else:
        moved_path.rename(path)
    for stale_directory in _list_temporary_directories(path, parent):
        shutil.rmtree(stale_directory, ignore_errors=True)


def _get_temporary_prefix(path: Path) -> str:
    return f"{TEMPORARY_PREFIX}{path.name}.tmp-"


def _list_temporary_directories(path: Path, parent: Path) -> list[Path]:
    return list(parent.glob(f"{glob.escape(_get_temporary_prefix(path))}*"))


def _create_damage_error(path: Path, reason: str) -> InputError:
    reason = reason.strip().partition("\n")[0][:200]
    return InputError(
        f"the replay dataset {path} is damaged ({reason}); remove it and collect again"
    )
