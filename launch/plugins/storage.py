"""The copies of its plug-ins that a run stores, and the permission to execute them."""

import contextlib
import shutil
from collections.abc import Callable, Collection, Generator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.loading import bind_plugin, find_references, list_references
from launch.plugins.registry import get_origin, read_source, read_sources
from launch.plugins.sources import Source, read_module_source
from launch.progress import log_message
from roadjax_common.files import write_atomically
from roadjax_common.settings import flatten_settings

PLUGIN_DIRECTORY = "plugins"
LABEL_PREFIX = "the plug-in "  # of the labels of plug-ins among a run's input digests
_MANIFEST_FILE = "manifest.json"
_DIRECTORY_NAME_LENGTH = 12  # a copy's directory is named after the start of its digest
_IS_TRUSTED = ContextVar("is_trusted", default=False)


@dataclass(frozen=True)
class _SourceRecord:
    """The fields of a `Source` in the manifest. The field names are the stored format."""

    directory: str  # of the copy, relative to PLUGIN_DIRECTORY
    entry_file: str
    files: list[str]
    installed_module: str
    sha256: str


@dataclass(frozen=True)
class _Manifest:
    """The contents of `manifest.json`. The field names are the stored format."""

    references: dict[str, list[str]]  # by setting
    options: dict[str, Any]
    sources: dict[str, _SourceRecord]  # by origin


@contextlib.contextmanager
def allow_stored_code(is_trusted: bool) -> Generator[None]:
    """Sets whether `load_stored_plugins` may execute code inside the block."""
    with _IS_TRUSTED.set(is_trusted):
        yield


def is_stored_code_allowed() -> bool:
    """Returns the argument of the innermost `allow_stored_code`, or False."""
    return _IS_TRUSTED.get()


def digest_plugins(config: ConfigDict) -> dict[str, str]:
    """Returns the digest of each plug-in's source by label. A missing source is omitted."""
    digests = {}
    for reference in list_references(config):
        with contextlib.suppress(UsageError):
            digests[LABEL_PREFIX + get_origin(reference)] = read_source(reference).digest
    return digests


def store_plugins(config: ConfigDict, run_directory: Path) -> None:
    """Replaces the run's copies with the current sources of the plug-ins of `config`."""
    if not (sources := read_sources(list_references(config))):
        return
    (directory := run_directory / PLUGIN_DIRECTORY).mkdir(exist_ok=True)
    records = {origin: _write_source(source, directory) for origin, source in sources.items()}
    references = find_references(config.task, flatten_settings(config))
    manifest = msgspec.json.encode(_Manifest(references, config.options.to_dict(), records))
    write_atomically(directory / _MANIFEST_FILE, msgspec.json.format(manifest, indent=1) + b"\n")
    current_names = {record.directory for record in records.values()}
    for path in directory.glob("[0-9a-f]" * _DIRECTORY_NAME_LENGTH):
        if path.name not in current_names:
            shutil.rmtree(path)


def load_stored_plugins(
    run_directory: Path, keys: Collection[str] | None = None
) -> dict[str, Callable]:
    """Returns a run's stored plug-ins by reference, with its stored options bound.

    Args:
        run_directory: The run. The result is empty if it has no plug-ins.
        keys: The settings whose plug-ins are needed. By default, all.

    Raises:
        UsageError: If a plug-in is needed outside `allow_stored_code(True)`, or its copy does not
            match its hash.
    """
    directory = run_directory / PLUGIN_DIRECTORY
    if not (manifest := _read_manifest(directory / _MANIFEST_FILE)):
        return {}
    references = {
        reference: manifest.sources[get_origin(reference)]
        for key, items in manifest.references.items()
        if keys is None or key in keys
        for reference in items
    }
    if references and not _IS_TRUSTED.get():
        raise UsageError(
            f"{run_directory} needs the plug-in {', '.join(references)}, and loading it executes "
            f"code; review {directory}, then pass --trust-code (trust_code=True in Python)"
        )
    sources = {name: _read_copy(record, directory) for name, record in references.items()}
    return {name: bind_plugin(name, source, manifest.options) for name, source in sources.items()}


def _write_source(source: Source, directory: Path) -> _SourceRecord:
    subdirectory = source.digest[:_DIRECTORY_NAME_LENGTH]
    for name, contents in source.files.items():
        path = directory / subdirectory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, contents)
    return _SourceRecord(
        subdirectory, source.entry_file, list(source.files), source.installed_module, source.digest
    )


def _read_manifest(path: Path) -> _Manifest | None:
    if not path.is_file():
        return None
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=_Manifest)
        for references in manifest.references.values():
            if origins := set(map(get_origin, references)) - manifest.sources.keys():
                raise ValueError(f"it has no source for {min(origins)}")
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is damaged ({error}); restore it or start a new run") from None
    return manifest


def _read_copy(record: _SourceRecord, plugin_directory: Path) -> Source:
    if record.installed_module:
        source = read_module_source(record.installed_module)
        if source.digest != record.sha256:
            log_message(
                f"warning: the installed module {record.installed_module} differs from its copy "
                f"in {plugin_directory}"
            )
        return source
    directory = (plugin_directory / record.directory).absolute()
    paths = {name: directory / name for name in record.files}
    files = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
    source = Source(directory, record.entry_file, files)
    if source.digest != record.sha256:
        raise UsageError(
            f"the copy of {record.entry_file} in {directory} does not match its hash; restore "
            f"{', '.join(record.files)}, or start a new run"
        )
    return source
