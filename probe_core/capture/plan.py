"""What to do inside a watched process. It travels there as JSON in one environment variable."""

import pkgutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

VARIABLE = "PROBE_PLAN"


class Plugin(BaseModel):
    """A `Watcher` or `Rewriter`, by name, so that the capture imports no check."""

    name: str  # package.module:Class
    options: dict[str, Any] = {}
    directory: Path | None = None  # where it writes; file protection leaves that directory writable

    def build(self, *first: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*first, **self.options)


class Plan(BaseModel):
    watchers: list[Plugin] = []  # they see the wanted steps of the wanted ranks
    rewriters: list[Plugin] = []  # they replace calls, from the framework's import on; the first that applies wins
    steps: list[int] | None = [0]  # None: search for the first complete training step
    is_automatic: bool = False  # whether `steps` comes from that search
    ignore_optimizers: bool = False  # the program builds one and never trains, so each model call is a step
    ranks: list[int] | None = None  # all
    tokens: tuple[int, int] | None = None  # first and last call of the model that is watched, within a step
    stop: bool = False  # end the command after the last wanted step
    signals: Path | None = None  # a folder where each process tells the launcher how far it is
