"""Imports a `Source` as a private package, without changing `sys.path`.

The package's name depends on the source's contents, so files of the same name from two runs can be
imported in one process, and none shadows an installed package.
"""

import ast
import copyreg
import hashlib
import importlib
import marshal
import pickle
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, Self

from launch.plugins.sources import Source, is_installed

_SOURCES: dict[str, Source] = {}  # by package name
_JITTED_NAMES: dict[int, tuple[str, str]] = {}  # by id: a jitted function's module and name


class _ModuleName(str):
    """A module's name that is pickled together with its source.

    pickle stores a function or class as its `__module__` and its name. Unpickling this name
    registers the source, so a worker process imports the module once, and reads no file.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple:
        return _restore_module_name, (str(self), _SOURCES[self.partition(".")[0]])

    def __deepcopy__(self, _: dict) -> Self:
        return self


def _restore_module_name(name: str, source: Source) -> str:
    _register_source(name.partition(".")[0], source)
    return name


def import_source(source: Source, is_cached: bool = True) -> ModuleType:
    """Returns the module of `source.entry_file`. Unless `is_cached`, it is executed again."""
    identity = source.directory, source.digest, 0 if is_cached else len(_SOURCES) + 1
    package_name = f"roadjax_plugin_{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}"
    _register_source(package_name, source)
    name = source.installed_module or f"{package_name}.{_get_module_name(source.entry_file)}"
    return importlib.import_module(name)


def import_attribute(module_name: str, name: str) -> Any:
    """Returns the attribute `name` of a module, which may belong to an unpickled source."""
    return getattr(importlib.import_module(module_name), name)


def list_imported_paths() -> set[str]:
    """Returns the path of every file of the sources that this process has imported."""
    return {str(source.directory / name) for source in _SOURCES.values() for name in source.files}


def _register_source(package_name: str, source: Source) -> None:
    _SOURCES.setdefault(package_name, source)
    if _SourceImporter not in sys.meta_path:
        from loky.backend import reduction

        sys.meta_path.insert(0, _SourceImporter)
        # cloudpickle omits the file name of a closure's code, which a worker's error must have.
        reduction.register(CodeType, lambda code: (marshal.loads, (marshal.dumps(code),)))


def _get_module_name(file_name: str) -> str:
    stem = file_name.removesuffix("/__init__.py").removesuffix(".py")
    return stem.replace(".", "_").replace("/", ".")


class _SourceImporter:
    """The finder and loader of the packages in `_SOURCES`."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package_name, _, module_name = fullname.partition(".")
        if not (source := _SOURCES.get(package_name)):
            return None
        file_name = {_get_module_name(name): name for name in source.files}.get(module_name)
        subdirectory = module_name.replace(".", "/")
        is_package = any(name.startswith(f"{subdirectory}/") for name in source.files)
        if module_name and not (file_name or is_package):
            return None
        loader: Any = cls
        spec = ModuleSpec(fullname, loader, loader_state=(source, file_name))
        if not module_name:
            spec.submodule_search_locations = []
        elif is_package:  # the directory may hold extension modules
            spec.submodule_search_locations = [str(source.directory / subdirectory)]
        if file_name:
            spec.origin, spec.has_location = str(source.directory / file_name), True
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Selects the default module type."""

    @staticmethod
    def exec_module(module: Any) -> None:
        spec = module.__spec__
        module.__name__, module.__package__ = _ModuleName(spec.name), _ModuleName(spec.parent)
        source, file_name = spec.loader_state
        if file_name:
            tree = ast.parse(source.files[file_name], spec.origin)
            tree = _ImportRewriter(source, level=file_name.count("/") + 1).visit(tree)
            code = compile(ast.fix_missing_locations(tree), spec.origin, "exec", dont_inherit=True)
            exec(code, vars(module))
            _pickle_jitted_functions_by_name(module)


def _pickle_jitted_functions_by_name(module: ModuleType) -> None:
    """JAX pickles a jitted function by value, so a worker would compile it in every episode."""
    for name, value in vars(module).items():
        if type(value).__name__ == "PjitFunction":
            _JITTED_NAMES.setdefault(id(value), (module.__name__, name))
            copyreg.pickle(type(value), _reduce_jitted_function)


def _reduce_jitted_function(function: Any) -> Any:
    names = _JITTED_NAMES.get(id(function))
    if names and getattr(sys.modules.get(names[0]), names[1], None) is function:
        return import_attribute, names
    return function.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


class _ImportRewriter(ast.NodeTransformer):
    """Makes each absolute import of a file in `source` relative, also inside functions."""

    def __init__(self, source: Source, level: int) -> None:
        names = {_get_module_name(name).partition(".")[0] for name in source.files}
        self._local_names = {name for name in names if not is_installed(name)}
        self._level = level

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if not node.level and (node.module or "").partition(".")[0] in self._local_names:
            node.level = self._level
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            top_level_name = alias.name.partition(".")[0]
            if top_level_name not in self._local_names:
                statements.append(ast.Import([alias]))
                continue
            parent, _, child = alias.name.rpartition(".")
            target = ast.alias(child, alias.asname or top_level_name)
            statements.append(ast.ImportFrom(parent or None, [target], self._level))
            if parent and not alias.asname:  # `import a.b` binds `a`
                statements.append(ast.ImportFrom(None, [ast.alias(top_level_name)], self._level))
        return [ast.copy_location(statement, node) for statement in statements]
