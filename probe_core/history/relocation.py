"""Finds the output directory of a recorded run after its project was moved or copied."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from probe_core.history.inventory import read_inventory


class Project(NamedTuple):
    job_directory: Path
    history_directory: Path


class Location(NamedTuple):
    output_directory: Path
    is_owned: bool  # False if the directory may belong to another copy of the project


def rebase_path(path: Path, old_base: Path, new_base: Path) -> Path:
    """Return the path that is to `new_base` as `path` is to `old_base`."""
    return Path(os.path.normpath(new_base / os.path.relpath(path, old_base)))


def locate_run(run_id: str, recorded_path: Path, recorded: Project | None, current: Project) -> Location:
    """Locate the run that the project `recorded` wrote to `recorded_path`. A record need not name its project."""
    if recorded == current:
        return Location(recorded_path, True)
    if recorded is None:
        path = next(
            (path for path in _list_candidates(recorded_path, current) if read_inventory(path, run_id)), recorded_path
        )
        return Location(path, path.is_relative_to(current.job_directory))
    rebased = [rebase_path(recorded_path, old, new) for old, new in zip(recorded, current, strict=True) if old != new]
    if moved_path := next((path for path in rebased if path != recorded_path and read_inventory(path, run_id)), None):
        return Location(moved_path, True)
    if recorded.job_directory == current.job_directory:  # only the history was moved
        return Location(recorded_path, True)
    if recorded.history_directory == current.history_directory:  # several projects share the history
        return Location(recorded_path, not recorded.job_directory.exists())
    if recorded_path.is_relative_to(recorded.job_directory):  # the copy lacks this run, and never uses the original's
        return Location(rebased[0], False)
    return Location(recorded_path, False)


def _list_candidates(recorded_path: Path, current: Project) -> Iterator[Path]:
    """Yield each suffix of `recorded_path` below the job's directory, then below each ancestor of the history."""
    for base in dict.fromkeys([current.job_directory, *current.history_directory.parents]):
        for start in reversed(range(1, len(recorded_path.parts))):
            yield base.joinpath(*recorded_path.parts[start:])
