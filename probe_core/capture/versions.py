"""The lowest supported version of each framework. An installation can bypass the bounds in pyproject.toml."""

import sys

from probe_core.errors import UsageError

MINIMUM_VERSIONS = {"torch": (2, 6), "mindspore": (2, 9)}


def require_supported_version(package: str) -> None:
    """Raise a UsageError if `package` is imported and is older than its entry in `MINIMUM_VERSIONS`."""
    if module := sys.modules.get(package):
        major, minor = MINIMUM_VERSIONS[package]
        if tuple(map(int, module.__version__.split(".")[:2])) < (major, minor):
            raise UsageError(f"{package} {module.__version__} is not supported; install {package}>={major}.{minor}")
