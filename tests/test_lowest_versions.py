"""The environment of `make test-lowest` has the lowest versions that pyproject.toml declares."""

from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

tomllib = pytest.importorskip("tomllib")
ROOT = Path(__file__).parents[1]


def get_versions(requirements, operator):
    """Map each package name to the specifiers with `operator`, rewritten as exact versions."""
    return {
        canonicalize_name(requirement.name): SpecifierSet(
            ",".join(f"=={specifier.version}" for specifier in requirement.specifier if specifier.operator == operator)
        )
        for requirement in map(Requirement, requirements)
    }


def test_lowest_pins_equal_the_declared_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lower_bounds = get_versions(project["dependencies"] + extras["ray"] + extras["test"], ">=")
    lines = (ROOT / "requirements/pins-lowest.txt").read_text().splitlines()
    pins = get_versions([line for line in lines if not line.startswith("#")], "==")
    assert {name: pins.get(name) for name in lower_bounds} == lower_bounds
