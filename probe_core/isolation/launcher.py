"""Wrap a command in the supervisor that redirects its file writes."""

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from probe_core import folders, process
from probe_core.isolation.architectures import get_architecture
from probe_core.isolation.caches import get_cache_patterns

WRITE_THROUGH_VARIABLE = "PROBE_WRITE_THROUGH"
# -I and -S keep the command's PYTHONPATH, PYTHONHOME and .pth files out of the supervisor.
_SUPERVISOR = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from probe_core.isolation.supervisor import main; main()"
)


@dataclass(frozen=True)
class Protection:
    """Where the writes of one start of a command go."""

    output_directory: Path
    name: str  # the writes go to `output_directory/writes/name`, or to `name-2` and so on if that exists
    write_through: Sequence[Path] = ()  # files and directories that the command may really change
    shared_patterns: Sequence[str] = field(default=(), kw_only=True)  # regular expressions for further such paths
    allow_trackers: bool = False  # whether experiment trackers may create runs
    input_log: Path | None = None  # lists the files that the command read; not written if nothing is protected


@contextlib.contextmanager
def protect_command(
    argv: Sequence[str],
    env: Mapping[str, str],
    working_directory: Path | None,
    protection: Protection,
    probe_directories: Sequence[Path],
) -> Iterator[list[str]]:
    """Yield the arguments that run `argv` protected. The probe's code in it may write to `probe_directories`."""
    working_directory = working_directory or Path.cwd()
    process.find_program(argv[0], env, working_directory)
    listed_paths = [
        *map(str, protection.write_through),
        *filter(None, env.get(WRITE_THROUGH_VARIABLE, "").split(os.pathsep)),
    ]
    write_through = [os.path.realpath(working_directory / os.path.expanduser(path)) for path in listed_paths]
    if "/" in write_through:
        yield list(argv)
        return
    get_architecture()
    patterns = [
        *map(re.escape, write_through),
        *protection.shared_patterns,
        *get_cache_patterns(env, working_directory),
    ]
    upper_root = _create_unique_directory(protection.output_directory.resolve() / folders.WRITES, protection.name)
    settings = {
        "upper_root": str(upper_root),
        "probe_directories": [str(directory.resolve()) for directory in probe_directories],
        "shared_pattern": f"(?s:{'|'.join(patterns)})(/|$)",
        "input_log": protection.input_log and str(protection.input_log),
    }
    try:
        yield [sys.executable, "-I", "-S", "-c", _SUPERVISOR, json.dumps(settings), *argv]
    finally:
        _remove_empty_directories(upper_root)


def _create_unique_directory(parent: Path, name: str) -> Path:
    """The directory is private, since it may receive copies of private files."""
    for number in itertools.count(1):
        parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError, FileNotFoundError):  # another start may remove the empty parent
            (directory := parent / (name if number == 1 else f"{name}-{number}")).mkdir(0o700)
            break
    return directory


def _remove_empty_directories(root: Path) -> None:
    for directory in [*(directory for directory, _, _ in os.walk(root, topdown=False)), str(root.parent)]:
        with contextlib.suppress(OSError):
            os.rmdir(directory)
