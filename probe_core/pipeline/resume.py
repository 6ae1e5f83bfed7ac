"""Decides whether a dump that an interrupted run finished is still what a new start of the command would give."""

import hashlib
import os
import re
from pathlib import Path

from probe_core import folders
from probe_core.capture.dumping import DumpOptions
from probe_core.isolation.input_log import find_changed_input
from probe_core.job.model import SideName
from probe_core.pipeline.run import Run

# These differ between two shells or two runs of the flow, and do not configure a training.
_SESSION_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TERM|COLUMNS|LINES|DISPLAY|WINDOWID|STY|TMUX.*|SSH_.*|XDG_SESSION_.*|no_proxy|NO_PROXY"
    r"|PROBE_OWNER_.*|PREFECT_.*|DO_NOT_TRACK|RAY_.*"
)


def get_input_log(run: Run, side: SideName) -> Path:
    return run.out / f".probe-inputs-{side}"


def _get_receipt(run: Run, side: SideName) -> Path:
    return run.out / f".probe-dumped-{side}"


def _compute_fingerprint(run: Run, side: SideName) -> str:
    """Hash the job's options, the command, its environment and the dump's own files."""
    job, command = run.job, run.job.command(side)
    options = job.model_dump_json(include={*DumpOptions.model_fields, "folder", "cases", "graph_dump", "write_through"})
    env = sorted(item for item in (os.environ | command.env).items() if not _SESSION_VARIABLE.fullmatch(item[0]))
    dump_files = sorted(item for item in folders.contents(run.out / side).items() if not item[0].startswith("aligned/"))
    return hashlib.sha256(repr((options, job.draws_alike, command.argv, env, dump_files)).encode()).hexdigest()


def write_receipt(run: Run, side: SideName) -> None:
    folders.write_whole(_get_receipt(run, side), _compute_fingerprint(run, side).encode())


def delete_receipt(run: Run, side: SideName) -> None:
    _get_receipt(run, side).unlink(missing_ok=True)
    get_input_log(run, side).unlink(missing_ok=True)


def is_dump_current(run: Run, side: SideName) -> bool:
    """A command that ran without file protection has no input log, so its dump is never reused."""
    receipt, input_log = _get_receipt(run, side), get_input_log(run, side)
    if not (receipt.exists() and input_log.exists() and receipt.read_text() == _compute_fingerprint(run, side)):
        return False
    return find_changed_input(input_log) is None
