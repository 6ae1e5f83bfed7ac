"""A framework that is too old is reported by name and version."""

import sys
from types import SimpleNamespace

import pytest

from probe_core.capture.versions import require_supported_version


@pytest.mark.parametrize(
    ("package", "version", "bound"), [("mindspore", "2.8.0", "2.9"), ("torch", "2.5.1+cpu", "2.6")]
)
def test_dump_rejects_an_unsupported_framework(probe, script, package, version, bound):
    script(f"__version__ = {version!r}", f"{package}.py")
    completed = probe("dump", "--out", "dump", "--", "python", script(f"import {package}; print('trained')"))
    assert completed.returncode == 2
    assert "trained" in completed.stdout
    assert f"{package} {version} is not supported; install {package}>={bound}" in completed.stderr.splitlines()[-1]


@pytest.mark.parametrize("version", ["2.9.0rc1", "2.10.0", "3.0.0.dev20270101"])
def test_supported_versions_are_accepted(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "mindspore", SimpleNamespace(__version__=version))
    require_supported_version("mindspore")
