"""A pytest plugin that checks jaxtyping's shapes and dtypes at calls in the test process.

jaxtyping's import hook decorates a function where it is defined, which fails on a deferred
annotation that names a later class. This one decorates after the module has been executed.
"""

import inspect
import sys
from annotationlib import Format, get_annotations
from collections import Counter
from functools import cache, wraps
from importlib.machinery import PathFinder, SourceFileLoader

from beartype import BeartypeConf, beartype
from jaxtyping import jaxtyped

CHECKED_PACKAGES = ("tsc", "detect")
MAX_CHECKED_CALLS = 10  # per function and test, since property tests make thousands
add_type_checks = jaxtyped(typechecker=beartype(conf=BeartypeConf(is_pep484_tower=True)))
call_counts = Counter()


def pytest_runtest_setup():
    call_counts.clear()


def check_shapes(function):
    create_checked_function = cache(lambda: add_type_checks(function))

    @wraps(function)
    def call_function(*args, **kwargs):
        call_counts[function] += 1
        is_checked = call_counts[function] <= MAX_CHECKED_CALLS
        return (create_checked_function() if is_checked else function)(*args, **kwargs)

    return call_function


def decorate_functions(namespace, module_name):
    """Wraps each function of a module or class that has a jaxtyping annotation."""
    for name, value in list(vars(namespace).items()):
        if inspect.isclass(value) and value.__module__ == module_name and value is not namespace:
            decorate_functions(value, module_name)
        elif (
            inspect.isfunction(value)
            and value.__module__ == module_name
            and name != "__init__"
            and "jaxtyping." in repr(get_annotations(value, format=Format.FORWARDREF))
        ):
            setattr(namespace, name, check_shapes(value))


class CheckingLoader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        decorate_functions(module, module.__name__)


class CheckingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if not name.startswith(tuple(f"{package}." for package in CHECKED_PACKAGES)):
            return None
        if spec := super().find_spec(name, path, target):
            spec.loader = CheckingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, CheckingFinder)
