"""Tells before a run whether a side's command can be started, and watched."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from probe_core import process
from probe_core.capture.boot import ADAPTERS
from probe_core.capture.plan import VARIABLE
from probe_core.errors import UsageError
from probe_core.job.model import Job, SideName

_PYTHON = r"python[\d.]*"
_UNWATCHED = 42
# A Python without a framework may be a mere launcher, whose training runs in one that has the probe.
_QUESTION = f"""
import importlib.util, sys
if "probe_core.capture.boot" not in sys.modules and any(map(importlib.util.find_spec, {[*ADAPTERS]})):
    sys.exit({_UNWATCHED})
"""


def require_watchable(job: Job, side: SideName) -> None:
    """An unwatched training would never be stopped: it would run to the job's time limit before anything is said."""
    command = job.command(side)
    if not command.argv:
        return
    env = {**os.environ, **command.env}
    try:
        program = process.find_program(command.argv[0], env, job.folder)
    except UsageError as error:
        raise UsageError(f"{side}.command: {error}") from None
    if (python := _interpreter(program)) and _lacks_the_probe(python, env, job.folder):
        raise UsageError(
            f"{side}.command runs in {python}, where the probe is missing. Install it there "
            f"({python} -m pip install precision-probe), or name another Python in the command"
        )


def _interpreter(program: Path) -> str | None:
    """The program itself, or the Python on its first line, as with torchrun."""
    if re.fullmatch(_PYTHON, program.name):
        return str(program)
    if not os.access(program, os.R_OK):
        return None
    with program.open(errors="replace") as file:
        found = re.match(rf"#! *(/\S*/{_PYTHON})\s", file.readline(1000))
    return found[1] if found else None


def _lacks_the_probe(python: str, env: Mapping[str, str], folder: Path) -> bool:
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with process.start([python, "-c", _QUESTION], env={**env, VARIABLE: "{}"}, cwd=folder, **quiet) as child:
        return child.wait() == _UNWATCHED
