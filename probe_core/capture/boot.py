"""Attaches to a Python process as it starts. `precision_probe.pth` calls `arm` when a plan is in the environment.

Nothing is loaded until the program itself imports a framework or an experiment tracker, so helper processes
stay as they are.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from probe_core.capture import seeds, trackers

ADAPTERS = {
    "torch": "probe_core.capture.pytorch.adapter:TorchAdapter",
    "mindspore": "probe_core.capture.mindspore.adapter:MindSporeAdapter",
}


class _AfterImport:
    def __init__(self) -> None:
        self.searching = False
        self.disabled_trackers = trackers.get_disabled_trackers()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (name not in ADAPTERS and name not in self.disabled_trackers) or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader and spec.origin:  # a `wandb` directory of logs is a namespace package, with no origin
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                del loader.exec_module
                if name in ADAPTERS:
                    execute(module)
                    _attach(ADAPTERS[name])
                else:
                    trackers.set_tracker_environment(name)
                    execute(module)
                    _patch_tracker(name)

            loader.exec_module = execute_and_attach
        return spec


def _attach(adapter: str) -> None:
    try:
        importlib.import_module("probe_core.capture.session").attach(adapter)
    except Exception as error:
        print(f"probe: cannot watch this process, which runs on unwatched: {error!r}", file=sys.stderr)


def _patch_tracker(module_name: str) -> None:
    try:
        trackers.patch_tracker(module_name)
    except Exception as error:
        print(f"probe: {module_name} is disabled only by its environment variables: {error!r}", file=sys.stderr)


def arm() -> None:
    if not any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        seeds.track_python_seed()
        sys.meta_path.insert(0, _AfterImport())
