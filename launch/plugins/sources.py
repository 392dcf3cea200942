"""Reads a user's Python file and the files beside it that it imports, without executing any."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path, PurePosixPath

from launch.errors import UsageError

_ROADJAX_PACKAGES = ("tsc", "detect", "launch", "roadjax_common")


@dataclass(frozen=True)
class Source:
    """A snapshot of source files. Later edits on disk do not affect it."""

    directory: Path  # absolute
    entry_file: str  # the key of `files` that a reference names
    files: Mapping[str, bytes]  # by POSIX path relative to `directory`
    # If set, this module is imported as usual, and `files` is only a record of it.
    installed_module: str = ""

    @property
    def entry_path(self) -> Path:
        return self.directory / self.entry_file

    @property
    def digest(self) -> str:
        """The SHA-256 of the names and contents of `files`. It is independent of `directory`."""
        return hashlib.sha256(ascii(sorted(self.files.items())).encode()).hexdigest()


@functools.cache
def is_installed(top_level_name: str) -> bool:
    """Returns whether roadjax, the standard library or site-packages has a module of this name."""
    if top_level_name in _ROADJAX_PACKAGES or top_level_name in sys.stdlib_module_names:
        return True
    directories = [*site.getsitepackages(), site.getusersitepackages()]
    spec = PathFinder.find_spec(top_level_name, directories)
    return spec is not None and spec.has_location


def read_file_source(directory: Path, entry_file: str) -> Source:
    """Returns `entry_file` and the files under `directory` that its import statements reach."""
    files: dict[str, bytes] = {}
    pending = [entry_file, *_list_module_files(directory, PurePosixPath(entry_file).parent.parts)]
    while pending:
        if (name := pending.pop()) not in files:
            files[name] = (directory / name).read_bytes()
            for parts in _list_imported_modules(name, files[name]):
                pending += _list_module_files(directory, parts)
    return Source(directory, entry_file, dict(sorted(files.items())))


def read_module_source(module_name: str) -> Source:
    """Returns the source of a module on `sys.path`, without importing it or its packages.

    The files of roadjax's own modules are omitted, because a run's code version covers them.
    """
    top_level_name, *parts = module_name.split(".")
    if top_level_name in _ROADJAX_PACKAGES:
        return Source(Path("/"), "", {}, module_name)
    if not (spec := importlib.util.find_spec(top_level_name)):
        advice = "install it, or name a file as FILE.py:NAME"
        raise UsageError(f"there is no module {top_level_name}; {advice}")
    locations = spec.submodule_search_locations or [spec.origin or ""]
    for directory in (Path(location).absolute().parent for location in locations):
        if entry_file := _find_module_file(directory, "/".join([top_level_name, *parts])):
            if not is_installed(top_level_name):
                return read_file_source(directory, entry_file)
            files = {entry_file: (directory / entry_file).read_bytes()}
            return Source(directory, entry_file, files, module_name)
    return Source(Path("/"), "", {}, module_name)  # compiled, or missing from its package


def _find_module_file(directory: Path, stem: str) -> str | None:
    names = f"{stem}/__init__.py", f"{stem}.py"
    return next((name for name in names if (directory / name).is_file()), None)


def _list_module_files(directory: Path, parts: tuple[str, ...]) -> list[str]:
    """Returns the existing files of a module and of its parent packages."""
    stems = accumulate(parts, lambda parent, child: f"{parent}/{child}")
    return [name for stem in stems if (name := _find_module_file(directory, stem))]


def _list_imported_modules(file_name: str, contents: bytes) -> Iterator[tuple[str, ...]]:
    """Yields the parts of each module name that a file may import and that is not installed."""
    try:
        tree = ast.parse(contents)
    except SyntaxError:  # importing the file reports it
        return
    package = PurePosixPath(file_name).parent.parts
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        module, level = getattr(node, "module", None), getattr(node, "level", 0)
        for alias in node.names:
            parts = tuple((f"{module}.{alias.name}" if module else alias.name).split("."))
            if not level and not is_installed(parts[0]):
                yield parts
            elif 0 < level <= len(package) + 1:
                yield package[: len(package) + 1 - level] + parts
