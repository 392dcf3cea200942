"""Finds the source of a reference, and reads it once per command.

The code that a run executes, hashes and stores is therefore the same, even if the file is edited.
"""

import contextlib
from collections.abc import Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from launch.errors import UsageError
from launch.plugins.sources import Source, read_file_source, read_module_source
from roadjax_common.plugins import is_reference


@dataclass
class _Registry:
    """Both mappings are keyed by origin: the `FILE.py` or `module` of a reference."""

    sources: dict[str, Source] = field(default_factory=dict)
    directories: dict[str, list[Path]] = field(default_factory=dict)


_REGISTRY: ContextVar[_Registry | None] = ContextVar("registry", default=None)


def get_origin(reference: str) -> str:
    """Returns the `FILE.py` or `module` of a reference."""
    return reference.rpartition(":")[0]


@contextlib.contextmanager
def pin_sources(sources: Mapping[str, Source] | None = None) -> Generator[None]:
    """Makes `read_source` read each origin at most once, and never those in `sources`."""
    with _REGISTRY.set(_Registry(dict(sources or {}))):
        yield


def add_search_directory(references: Iterable[str], directory: Path) -> None:
    """Makes the files of `references` relative to `directory`, until `pin_sources` exits."""
    registry = _REGISTRY.get() or _Registry()
    for reference in references:
        registry.directories.setdefault(get_origin(reference), []).append(directory.absolute())


def split_names(text: str) -> list[str]:
    """Splits `text` at each comma that is not in the path of an existing plug-in file."""
    parts, names = text.split(","), []
    while parts:
        candidates = (",".join(parts[:count]) for count in range(len(parts), 1, -1))
        name = next((name for name in candidates if _names_file(name.strip(" '\""))), parts[0])
        names.append(name)
        del parts[: name.count(",") + 1]
    return names


def _names_file(name: str) -> bool:
    return is_reference(name) and Path(get_origin(name)).expanduser().is_file()


def read_sources(references: Iterable[str]) -> dict[str, Source]:
    """Returns the source of each reference, by origin."""
    return {get_origin(reference): read_source(reference) for reference in references}


def read_source(reference: str) -> Source:
    """Returns the source of `reference`. A file is in the working directory by default."""
    registry, origin = _REGISTRY.get() or _Registry(), get_origin(reference)
    if origin not in registry.sources:
        if origin.endswith(".py"):
            path = _find_file(origin, registry.directories.get(origin, [Path.cwd()]))
            registry.sources[origin] = read_file_source(path.parent, path.name)
        else:
            registry.sources[origin] = read_module_source(origin)
    return registry.sources[origin]


def _find_file(origin: str, directories: Iterable[Path]) -> Path:
    candidates = [(directory / Path(origin).expanduser()).resolve() for directory in directories]
    match [path for path in dict.fromkeys(candidates) if path.is_file()]:
        case [path]:
            return path
        case [first, second, *_]:
            raise UsageError(
                f"the plug-in file {origin} is both {first} and {second}; rename one, or give an "
                "absolute path"
            )
    raise UsageError(
        f"there is no plug-in file {candidates[-1]}; a path in a config file is relative to that "
        "file, and one on the command line to the working directory"
    )
