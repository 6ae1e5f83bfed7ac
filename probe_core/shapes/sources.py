"""Where subjects come from: a function in a file, Paddle sub-graph tests, or a command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from probe_core import folders
from probe_core.capture.launch import Command
from probe_core.capture.plan import Plugin
from probe_core.errors import UsageError
from probe_core.shapes.options import ShapeOptions
from probe_core.shapes.subgraphs import find_tests


class Function(BaseModel):
    file: Path
    name: str


class Subgraphs(BaseModel):
    path: Path


Source = Command | Function | Subgraphs


class Assignment(BaseModel):
    """What a worker is told: it searches every `shares`-th subject."""

    options: ShapeOptions
    folder: Path  # of the journal
    share: int = 0
    shares: int = 1

    def watcher(self) -> Plugin:
        options = self.model_dump(mode="json")
        return Plugin(name="probe_core.shapes.watcher:Subjects", options=options, directory=self.folder)


class Request(BaseModel):
    source: Function | Subgraphs
    assignment: Assignment


def source_of(subject: Command | folders.StrPath | Sequence[folders.StrPath]) -> Source:
    if not isinstance(subject, str | os.PathLike):
        return Command.of(subject)
    text = os.fspath(subject)
    named = re.fullmatch(r"(.+\.py):(\w+)", text)
    path = Path(named[1] if named else text).expanduser()
    if (
        isinstance(subject, str)
        and " " in text
        and not (named and os.sep in text.split()[0])
        and not os.path.exists(path)
    ):
        return Command.of(text)
    path = folders.existing(path)
    if named:
        return Function(file=path, name=named[2])
    if not find_tests(path):
        raise UsageError(
            f"{path} holds no Paddle sub-graph test, with `# (shape: ..., dtype: ..., stop_gradient: ...)` comments. "
            "Name a function as FILE.py:FUNCTION, or a command as in: -- python train.py"
        )
    return Subgraphs(path=path)
