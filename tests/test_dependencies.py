"""Consistency of pyproject.toml with constraints.txt and .python-version."""

import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_lower_bound_is_the_tested_version():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    tested_versions = dict(line.split("==") for line in lines if not line.startswith("#"))
    declarations = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    lower_bounds = {}
    for requirement in map(Requirement, declarations):
        bounds = lower_bounds.setdefault(canonicalize_name(requirement.name), set())
        bounds |= {s.version for s in requirement.specifier if s.operator in (">=", "==")}
    del lower_bounds["roadjax"]
    assert lower_bounds == {name: {tested_versions[name]} for name in lower_bounds}


def test_requires_python_admits_only_the_tested_minor_version():
    tested_version = (ROOT / ".python-version").read_text().strip()
    candidates = [f"3.{minor}.{patch}" for minor in range(10, 20) for patch in (0, 9)]
    admitted = list(SpecifierSet(PROJECT["requires-python"]).filter(candidates))
    assert admitted == [f"{tested_version}.0", f"{tested_version}.9"]
